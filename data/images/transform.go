// Package images reads JPEG, PNG and WebP files as the tensors that models take.
//
// An image is turned upright as its EXIF data says. It may be grey, RGB, CMYK or have a
// palette, in 8 or 16 bits. What is transparent shows white, and colour profiles are not
// applied. A file may have 512 MiB, and an image 2²⁷ pixels.
package images

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data/internal/files"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Transform says how images become float32 [batch, channels, Height, Width]. Each is
// resized in its own proportions until it covers that size, and its centre is cropped.
// Resizing is bilinear and antialiased, as torchvision's is.
type Transform struct {
	Width, Height int
	// Resize, if larger, is what the shorter side is resized to, so that the crop
	// leaves out a border.
	Resize int
	// Stretch shows all of the image instead, in other proportions.
	Stretch bool
	// Grey gives one channel in place of red, green and blue.
	Grey bool
	// A level runs from 0 to 1, and becomes (level-Mean)/Deviation. Each is empty, has
	// one number, or has one for each channel.
	Mean, Deviation []float32
	// ChannelsLast gives [batch, Height, Width, channels].
	ChannelsLast bool
}

// ImageNet returns the transform that most pretrained models want, for a size of 224 or another.
func ImageNet(size int) Transform {
	return Transform{
		Width:     size,
		Height:    size,
		Resize:    size * 256 / 224,
		Mean:      []float32{0.485, 0.456, 0.406},
		Deviation: []float32{0.229, 0.224, 0.225},
	}
}

// Read returns image files as one batch. It works on all cores.
func (t Transform) Read(paths ...string) (*tensor.Dense, error) {
	return t.batch(len(paths), func(i int) (*picture, crop, error) { return t.centred(load(paths[i])) })
}

// Decode returns the image in r as a batch of one.
func (t Transform) Decode(r io.Reader) (*tensor.Dense, error) {
	return t.batch(1, func(int) (*picture, crop, error) { return t.centred(decodeFrom(r)) })
}

func (t Transform) centred(p *picture, err error) (*picture, crop, error) {
	if err != nil {
		return nil, crop{}, err
	}
	return p, t.crop(p, Augmentation{}, nil), nil
}

func (t Transform) channels() int {
	if t.Grey {
		return 1
	}
	return 3
}

func (t Transform) check() error {
	const maxSide = 1 << 14
	fits := func(numbers []float32) bool { return len(numbers) <= 1 || len(numbers) == t.channels() }
	notFinite := func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }
	switch {
	case min(t.Width, t.Height) < 1 || max(t.Width, t.Height, t.Resize) > maxSide:
		return fmt.Errorf("the size is %d×%d, resized to %d; want 1 to %d", t.Width, t.Height, t.Resize, maxSide)
	case t.Resize != 0 && (t.Stretch || t.Resize < min(t.Width, t.Height)):
		return errors.New("a Resize must be at least the shorter of Width and Height, and does not go with Stretch")
	case !fits(t.Mean) || !fits(t.Deviation):
		return fmt.Errorf("there are %d means and %d deviations for %d channels", len(t.Mean), len(t.Deviation), t.channels())
	case slices.ContainsFunc(slices.Concat(t.Mean, t.Deviation), notFinite) || len(t.Deviation) > 0 && slices.Min(t.Deviation) <= 0:
		return fmt.Errorf("the means are %v and the deviations %v, want finite and positive ones", t.Mean, t.Deviation)
	}
	return nil
}

// batch draws n pictures into one tensor.
func (t Transform) batch(n int, source func(i int) (*picture, crop, error)) (*tensor.Dense, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	shape := []int{n, t.channels(), t.Height, t.Width}
	if t.ChannelsLast {
		shape = []int{n, t.Height, t.Width, t.channels()}
	}
	array, err := ir.Allocate(ir.TypeOf(ir.Float32, shape...))
	if err != nil {
		return nil, err
	}
	levels := ir.As[float32](array.Data)
	size := t.channels() * t.Height * t.Width
	err = files.Each(n, func(i int) error {
		p, c, err := source(i)
		if err == nil {
			t.draw(levels[i*size:][:size], p, c)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return tensors.Tensor(array), nil
}

// canvas is the working memory for one image.
type canvas struct {
	resizer
	planes [3][]float32
}

var canvases = sync.Pool{New: func() any { return new(canvas) }}

// layout places the pixels of a resized plane in one channel of the result.
type layout struct{ origin, stepX, stepY, channel int }

// draw resizes a picture as it is stored, and turns it while it writes the result.
func (t Transform) draw(dst []float32, p *picture, c crop) {
	to := layout{stepX: 1, stepY: t.Width, channel: t.Height * t.Width}
	if t.ChannelsLast {
		to = layout{stepX: t.channels(), stepY: t.Width * t.channels(), channel: 1}
	}
	width, height := p.upright()
	if p.orientation.mirrorX {
		c.x = c.x.mirrored(width)
	}
	if p.orientation.mirrorX != c.flipped {
		to.origin += (t.Width - 1) * to.stepX
		to.stepX = -to.stepX
	}
	if p.orientation.mirrorY {
		c.y = c.y.mirrored(height)
		to.origin += (t.Height - 1) * to.stepY
		to.stepY = -to.stepY
	}
	if p.orientation.transposed {
		c.x, c.y = c.y, c.x
		to.stepX, to.stepY = to.stepY, to.stepX
	}

	work := canvases.Get().(*canvas)
	defer canvases.Put(work)
	for i, plane := range p.planes {
		work.planes[i] = work.resize(work.planes[i], plane, c.x, c.y)
	}
	planes := work.planes
	if len(p.planes) == 1 {
		planes = [3][]float32{planes[0], planes[0], planes[0]}
	}
	for channel := range t.channels() {
		t.tone(p, channel).write(dst[channel*to.channel:], to, planes, c.x.pixels)
	}
}

// tone makes one channel of the result out of three planes.
type tone struct {
	mix           [4]float32 // a row of a [matrix]
	scale, offset float32
}

func (t Transform) tone(p *picture, channel int) tone {
	of := func(numbers []float32, otherwise float32) float32 {
		if len(numbers) == 0 {
			return otherwise
		}
		return numbers[channel%len(numbers)]
	}
	scale := 1 / of(t.Deviation, 1)
	result := tone{mix: p.toRGB[channel], scale: scale, offset: -of(t.Mean, 0) * scale}
	if t.Grey {
		for i := range result.mix {
			result.mix[i] = redShare*p.toRGB[0][i] + greenShare*p.toRGB[1][i] + blueShare*p.toRGB[2][i]
		}
	}
	return result
}

func (t tone) write(dst []float32, to layout, planes [3][]float32, width int) {
	a, b, c, d := t.mix[0], t.mix[1], t.mix[2], t.mix[3]
	for y := range len(planes[0]) / width {
		first, second, third := planes[0][y*width:][:width], planes[1][y*width:][:width], planes[2][y*width:][:width]
		at := to.origin + y*to.stepY
		for x := range first {
			level := a*first[x] + b*second[x] + c*third[x] + d
			if math.Float32bits(level) > math.Float32bits(1) { // as a negative one's are too
				level = min(max(level, 0), 1)
			}
			dst[at] = level*t.scale + t.offset
			at += to.stepX
		}
	}
}
