// Turns the files that a user gives into data URLs that the server reads.

import { el, withAttributes } from "./dom.js";
import { iconButton } from "./icons.js";

// A chat sends its images again in every turn, and encoders see fewer pixels than this.
const maxSide = 2048, maxFileBytes = 64 << 20, maxLosslessBytes = 1 << 20;

// readImage draws the image afresh, so it is upright and has none of a photo's metadata. A small PNG stays lossless.
export async function readImage(file) {
  if (file.size > maxFileBytes) throw new Error(`${file.name} is over 64 MiB. Attach a smaller copy.`);
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not an image that this browser can read. Attach a PNG or a JPEG.`);
  });
  const scale = Math.min(maxSide / Math.max(bitmap.width, bitmap.height), 1);
  const canvas = Object.assign(el("canvas"), { width: Math.max(bitmap.width * scale, 1), height: Math.max(bitmap.height * scale, 1) });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
  return file.type === "image/png" && file.size <= maxLosslessBytes ? canvas.toDataURL("image/png") : canvas.toDataURL("image/jpeg", 0.9);
}

export const thumbnail = (url, i) => withAttributes(el("img"), { src: url, alt: `Attached image ${i + 1}` });

export const removableThumbnail = (url, i) => el("li", "removable", thumbnail(url, i), iconButton("close", `Remove image ${i + 1}`, { "data-index": i }));
