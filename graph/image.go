package graph

import (
	"cmp"
	"errors"
	"fmt"
)

// Patches says which windows of an image [width, height, channels, images] an
// operation looks at. Each pair is across, then down. Along an axis, tap k of
// window i is element i × stride + k × dilation − padding, and there are as many
// windows as fit in the padded image.
type Patches struct {
	Kernel   [2]int64
	Strides  [2]int64 // 0 is 1, or for pooling the kernel's size
	Padding  [2]int64 // on both sides
	Dilation [2]int64 // 0 is 1; not for pooling
}

func (p Patches) attrs() Attrs {
	pair := func(v [2]int64) []int64 {
		if v == [2]int64{} {
			return nil
		}
		return v[:]
	}
	return Attrs{Kernel: pair(p.Kernel), Strides: pair(p.Strides), Padding: pair(p.Padding), Dilation: pair(p.Dilation)}
}

// Patches is the windows of an im2col, col2im or pooling node, with the defaults filled in.
func (n *Node) Patches() (p Patches) {
	copy(p.Kernel[:], n.attrs.Kernel)
	copy(p.Strides[:], n.attrs.Strides)
	copy(p.Padding[:], n.attrs.Padding)
	copy(p.Dilation[:], n.attrs.Dilation)
	for axis := range 2 {
		if n.op == OpMaxPool || n.op == OpAvgPool {
			p.Strides[axis] = cmp.Or(p.Strides[axis], p.Kernel[axis])
		}
		p.Strides[axis], p.Dilation[axis] = cmp.Or(p.Strides[axis], 1), cmp.Or(p.Dilation[axis], 1)
	}
	return p
}

// Im2Col copies each window of the images x into a row, with taps across
// innermost, then taps down, then channels. The padding holds fill. The result
// is [taps × channels, windows across, windows down, images].
func (x *Tensor) Im2Col(p Patches, fill float32) *Tensor {
	attrs := p.attrs()
	attrs.Bias = fill
	return x.apply(OpIm2Col, attrs)
}

// Col2Im is the reverse of [Tensor.Im2Col]: images of zeros, to which each
// element of x is added where it came from.
func (x *Tensor) Col2Im(p Patches, width, height Dim) *Tensor {
	attrs := p.attrs()
	attrs.Shape = []Dim{width, height}
	return x.apply(OpCol2Im, attrs)
}

// MaxPool is the greatest element of each window, in each channel of the images
// x. NaN and the padding, which is at most half the kernel, count as −∞.
func (x *Tensor) MaxPool(p Patches) *Tensor { return x.apply(OpMaxPool, p.attrs()) }

// AvgPool is the mean of each window, in each channel of the images x. The
// padding, which is at most half the kernel, counts as zeros.
func (x *Tensor) AvgPool(p Patches) *Tensor { return x.apply(OpAvgPool, p.attrs()) }

// Conv2D slides the filters w [taps across, taps down, channels, filters] over
// the images x, without flipping them. It takes p's kernel from w. The result
// is a view of [windows across, windows down, filters, images].
func (b *Builder) Conv2D(w, x *Tensor, p Patches) *Tensor {
	s := w.Shape().Max()
	p.Kernel = [2]int64{s[0], s[1]}
	filters := w.Reshape(Dim(s[0]*s[1]*s[2]), Dim(s[3]))
	return b.MatMul(filters, b.Apply(OpIm2Col, p.attrs(), x)).Permute(1, 2, 0)
}

// windows checks n's patches, and counts them along each axis of an image.
func (n *Node) windows(image Shape) (counts [2]Dim, taps Dim, err error) {
	for _, pair := range [][]int64{n.attrs.Kernel, n.attrs.Strides, n.attrs.Padding, n.attrs.Dilation} {
		if len(pair) != 0 && len(pair) != 2 {
			return counts, 0, errors.New("kernel, strides, padding and dilation each take two numbers: across and down")
		}
	}
	if !image[0].fixed() || !image[1].fixed() || !image[2].fixed() {
		return counts, 0, fmt.Errorf("the image is %s: only the number of images can be a parameter", image)
	}
	p := n.Patches()
	for axis := range counts {
		size, stride, padding, dilation := p.Kernel[axis], p.Strides[axis], p.Padding[axis], p.Dilation[axis]
		length := image[axis].Max()
		if min(length, size, stride, dilation, padding+1) < 1 || max(length, size, stride, dilation, padding) > maxDim {
			return counts, 0, fmt.Errorf("the image, kernel, strides and dilation must be from 1 to %d, and the padding from 0", maxDim)
		}
		room := length + 2*padding - (size-1)*dilation - 1
		if room < 0 {
			return counts, 0, fmt.Errorf("the kernel %v does not fit in the image %s: add padding", p.Kernel, image)
		}
		counts[axis] = Dim(room/stride + 1)
	}
	if taps = Dim(p.Kernel[0] * p.Kernel[1]); taps > maxDim {
		return counts, 0, fmt.Errorf("the kernel %v has more than %d taps", p.Kernel, maxDim)
	}
	return counts, taps, nil
}

func inferIm2Col(n *Node) error {
	image := n.operands[0].shape
	counts, taps, err := n.windows(image)
	n.typ, n.shape = F32, Shape{taps * image[2], counts[0], counts[1], image[3]}
	return err
}

func inferCol2Im(n *Node) error {
	x := n.operands[0]
	if len(n.attrs.Shape) != 2 {
		return fmt.Errorf("shape has %d dimensions: give two, the image's width and height", len(n.attrs.Shape))
	}
	n.typ, n.shape = F32, Shape{n.attrs.Shape[0], n.attrs.Shape[1], 1, x.shape[3]}
	counts, taps, err := n.windows(n.shape)
	if err != nil {
		return err
	}
	n.shape[2] = max(Dim(x.shape[0].Max())/taps, 1)
	return expect("the windows", x, F32, taps*n.shape[2], counts[0], counts[1], x.shape[3])
}

func inferPool(n *Node) error {
	image := n.operands[0].shape
	counts, _, err := n.windows(image)
	n.typ, n.shape = F32, Shape{counts[0], counts[1], image[2], image[3]}
	if p := n.Patches(); err == nil && (2*p.Padding[0] > p.Kernel[0] || 2*p.Padding[1] > p.Kernel[1]) {
		return fmt.Errorf("the padding %v must be at most half the kernel %v", p.Padding, p.Kernel)
	}
	return err
}
