package images

import (
	"image"
	"image/color"
	"math"

	"github.com/volute-ml/volute/internal/intmath"
)

// picture is a decoded image, as planes in the colours and at the resolutions that its
// file has. Resizing those first leaves far fewer pixels to convert.
type picture struct {
	width, height int // as stored
	orientation   orientation
	planes        []plane // one for grey, or three
	toRGB         matrix
}

// plane is one channel, of 8 or of 16 bits.
type plane struct {
	bytes                 []uint8
	words                 []uint16
	width, height, stride int
	spanX, spanY          int // how many pixels a sample covers
}

// matrix makes red, green and blue of three planes and a constant 1, all from 0 to 1.
type matrix [3][4]float32

var identity = matrix{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}

// The shares of the colours in brightness, by ITU-R BT.601.
const (
	redShare   = 0.299
	greenShare = 0.587
	blueShare  = 0.114
)

// JPEG uses all levels of a byte. WebP, which comes from video, leaves some out, and
// package image would show it washed out.
var (
	fullRange   = fromYCbCr(0, 255, 255)
	studioRange = fromYCbCr(16, 219, 224)
)

func fromYCbCr(black, lumaLevels, chromaLevels float32) matrix {
	const levels, neutral = 255, 128
	const red, blue = 2 * (1 - redShare), 2 * (1 - blueShare)
	m := matrix{{1, 0, red}, {1, -blue * blueShare / greenShare, -red * redShare / greenShare}, {1, blue, 0}}
	for i, row := range m {
		m[i] = [4]float32{
			levels / lumaLevels,
			row[1] * levels / chromaLevels,
			row[2] * levels / chromaLevels,
			-black/lumaLevels - (row[1]+row[2])*neutral/chromaLevels,
		}
	}
	return m
}

var chromaSpans = map[image.YCbCrSubsampleRatio]image.Point{
	image.YCbCrSubsampleRatio444: {1, 1},
	image.YCbCrSubsampleRatio422: {2, 1},
	image.YCbCrSubsampleRatio420: {2, 2},
	image.YCbCrSubsampleRatio440: {1, 2},
	image.YCbCrSubsampleRatio411: {4, 1},
	image.YCbCrSubsampleRatio410: {4, 2},
}

// pictureOf takes an image as decoders make it, with its corner at the origin.
func pictureOf(decoded image.Image, studio bool) *picture {
	size := decoded.Bounds().Size()
	p := &picture{width: size.X, height: size.Y, toRGB: identity}
	switch m := decoded.(type) {
	case *image.Gray:
		p.planes = []plane{p.plane(m.Pix, m.Stride, image.Pt(1, 1))}
	case *image.YCbCr:
		p.setYCbCr(m, studio)
	case *image.NYCbCrA:
		p.setYCbCr(&m.YCbCr, studio)
		p.whiten(m.A, m.AStride)
	case *image.RGBA: // which decoders make only of opaque images
		p.split(m.Pix, m.Stride)
	case *image.NRGBA:
		p.split(m.Pix, m.Stride)
	default:
		p.convert(m.(image.RGBA64Image))
	}
	return p
}

func (p *picture) plane(samples []uint8, stride int, span image.Point) plane {
	return plane{
		bytes:  samples,
		width:  intmath.CeilDiv(p.width, span.X),
		height: intmath.CeilDiv(p.height, span.Y),
		stride: stride,
		spanX:  span.X,
		spanY:  span.Y,
	}
}

func (p *picture) setYCbCr(m *image.YCbCr, studio bool) {
	span := chromaSpans[m.SubsampleRatio]
	p.planes = []plane{p.plane(m.Y, m.YStride, image.Pt(1, 1)), p.plane(m.Cb, m.CStride, span), p.plane(m.Cr, m.CStride, span)}
	p.toRGB = fullRange
	if studio {
		p.toRGB = studioRange
	}
}

// over returns a level as it shows in front of a background.
func over(level, alpha, background uint8) uint8 {
	const opaque = math.MaxUint8
	return uint8((uint32(level)*uint32(alpha) + uint32(background)*uint32(opaque-alpha) + opaque/2) / opaque)
}

// whiten puts the planes of a WebP image in front of white.
func (p *picture) whiten(alpha []uint8, stride int) {
	for i, white := range []uint8{235, 128, 128} {
		from := p.planes[i]
		samples := make([]uint8, p.width*p.height)
		for y := range p.height {
			row := from.bytes[y/from.spanY*from.stride:]
			for x := range p.width {
				samples[y*p.width+x] = over(row[x/from.spanX], alpha[y*stride+x], white)
			}
		}
		p.planes[i] = p.plane(samples, p.width, image.Pt(1, 1))
	}
}

// split makes planes of red, green, blue and alpha that are interleaved, in front of white.
func (p *picture) split(pixels []uint8, stride int) {
	const white = math.MaxUint8
	for range 3 {
		p.planes = append(p.planes, p.plane(make([]uint8, p.width*p.height), p.width, image.Pt(1, 1)))
	}
	red, green, blue := p.planes[0].bytes, p.planes[1].bytes, p.planes[2].bytes
	for y := range p.height {
		for x := range p.width {
			pixel := [4]uint8(pixels[y*stride+4*x:])
			if alpha := pixel[3]; alpha != math.MaxUint8 {
				pixel = [4]uint8{over(pixel[0], alpha, white), over(pixel[1], alpha, white), over(pixel[2], alpha, white)}
			}
			at := y*p.width + x
			red[at], green[at], blue[at] = pixel[0], pixel[1], pixel[2]
		}
	}
}

// convert makes 16-bit planes of any image, in front of white.
func (p *picture) convert(m image.RGBA64Image) {
	p.planes = make([]plane, 3)
	if m.ColorModel() == color.Gray16Model {
		p.planes = p.planes[:1]
	}
	for i := range p.planes {
		p.planes[i] = p.plane(nil, p.width, image.Pt(1, 1))
		p.planes[i].words = make([]uint16, p.width*p.height)
	}
	for y := range p.height {
		for x := range p.width {
			c := m.RGBA64At(x, y)
			levels := [3]uint16{c.R, c.G, c.B}
			for i := range p.planes {
				p.planes[i].words[y*p.width+x] = levels[i] + (math.MaxUint16 - c.A)
			}
		}
	}
}

// upright returns the width and the height as a viewer shows them.
func (p *picture) upright() (width, height int) {
	if p.orientation.transposed {
		return p.height, p.width
	}
	return p.width, p.height
}

// size returns the bytes that the picture holds.
func (p *picture) size() int {
	size := 0
	for _, plane := range p.planes {
		size += len(plane.bytes) + 2*len(plane.words)
	}
	return size
}
