// The arrays that payload.py packs.

const TYPES = { u1: Uint8Array, i2: Int16Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };

// Anything else, such as a plain list, comes back as it is.
export function unpack(values) {
  if (values?.bdata === undefined) return values;
  return new TYPES[values.dtype](Uint8Array.from(atob(values.bdata), (char) => char.charCodeAt(0)).buffer);
}
