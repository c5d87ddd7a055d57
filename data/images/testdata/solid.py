"""Writes images of one colour, in the formats that Go cannot write."""
from PIL import Image

colour = Image.new("RGB", (16, 16), (240, 120, 20))
colour.save("lossy.webp", quality=100)
colour.save("lossless.webp", lossless=True)
colour.convert("CMYK").save("cmyk.jpg", quality=100)
Image.new("RGBA", (16, 16), (236, 86, 0, 204)).save("alpha.webp", quality=100)
