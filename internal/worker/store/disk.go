package store

const (
	// usualCap is what the cache may take even where that is over half of its room.
	usualCap = 50 << 30
	// maxSpare bounds the tenth of a disk that the cache leaves free.
	maxSpare = 20 << 30
)

// disk is a file system's size, and what this user may still write to it.
type disk struct{ total, free int64 }

// spare is the free space that the cache never takes.
func (d disk) spare() int64 { return min(d.total/10, maxSpare) }

// capFor returns the cap of a cache that now takes up cached bytes of the disk.
// The cap does not move as the cache fills, only as other files come and go.
func (d disk) capFor(cached int64) int64 {
	room := d.free + cached
	return max(0, min(max(room/2, usualCap), room-d.spare()))
}
