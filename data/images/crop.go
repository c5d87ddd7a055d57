package images

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// Augmentation says how training images are varied at random.
type Augmentation struct {
	// Shift takes the crop from anywhere in the resized image, instead of its centre.
	Shift bool
	// LeastArea, unless 0, takes in place of that crop a part with between this share and
	// all of the image's area, and sides from 3:4 to 4:3. It is torchvision's
	// RandomResizedCrop, where the share is 0.08.
	LeastArea float64
	// Flip mirrors half of the images from left to right.
	Flip bool
}

func (a Augmentation) check() error {
	if !(0 <= a.LeastArea && a.LeastArea <= 1) {
		return fmt.Errorf("LeastArea is %v, want 0 to 1", a.LeastArea)
	}
	return nil
}

// crop is the part of an upright image that is shown.
type crop struct {
	x, y    span
	flipped bool
}

// crop chooses the part of a picture to show. Without augmentation it draws no numbers.
func (t Transform) crop(p *picture, a Augmentation, random *rand.Rand) crop {
	width, height := p.upright()
	var c crop
	if a.LeastArea > 0 {
		w, h := randomSize(width, height, a.LeastArea, random)
		c.x = span{float64(random.IntN(width - w + 1)), float64(w), t.Width}
		c.y = span{float64(random.IntN(height - h + 1)), float64(h), t.Height}
	} else {
		place := func(extent, resized, pixels int) span {
			offset := math.RoundToEven(float64(resized-pixels) / 2)
			if a.Shift {
				offset = float64(random.IntN(resized - pixels + 1))
			}
			scale := float64(extent) / float64(resized)
			return span{offset * scale, float64(pixels) * scale, pixels}
		}
		w, h := t.resized(width, height)
		c.x = place(width, w, t.Width)
		c.y = place(height, h, t.Height)
	}
	c.flipped = a.Flip && random.IntN(2) == 1
	return c
}

// resized returns an image's size before it is cropped.
func (t Transform) resized(width, height int) (w, h int) {
	if t.Stretch {
		return t.Width, t.Height
	}
	w, h = max(t.Width, t.Resize), max(t.Height, t.Resize)
	return max(w, h*width/height), max(h, w*height/width)
}

// randomSize draws the size of a crop. If none fits, it takes the largest that is not too oblong.
func randomSize(width, height int, leastArea float64, random *rand.Rand) (w, h int) {
	const tries, mostOblong = 10, 4.0 / 3
	for range tries {
		area := float64(width*height) * (leastArea + (1-leastArea)*random.Float64())
		aspect := math.Pow(mostOblong, 2*random.Float64()-1)
		w = int(math.Round(math.Sqrt(area * aspect)))
		h = int(math.Round(math.Sqrt(area / aspect)))
		if 0 < w && w <= width && 0 < h && h <= height {
			return w, h
		}
	}
	longest := int(math.Round(float64(min(width, height)) * mostOblong))
	return min(width, longest), min(height, longest)
}
