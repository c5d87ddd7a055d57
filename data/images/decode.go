package images

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // for image.Decode
	_ "image/png"  // for image.Decode
	"io"
	"os"

	"github.com/bep/imagemeta"
	_ "golang.org/x/image/webp" // for image.Decode

	"github.com/volute-ml/volute/internal/hostmem"
)

// The limits of one image.
const (
	maxBytes  = 1 << 29
	maxPixels = 1 << 27
)

var errTooLarge = fmt.Errorf("the file is past the limit of %d MiB", maxBytes>>20)

// formats holds the ones that are read, by the name that package image gives them.
var formats = map[string]imagemeta.ImageFormat{"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "webp": imagemeta.WebP}

// load decodes a file, and names it in any error.
func load(path string) (*picture, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxBytes {
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p, err := decode(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func decodeFrom(r io.Reader) (*picture, error) {
	content, err := hostmem.ReadAll(r, maxBytes+1)
	if err != nil {
		return nil, err
	}
	if len(content) > maxBytes {
		return nil, errTooLarge
	}
	return decode(content)
}

func decode(content []byte) (*picture, error) {
	config, name, err := image.DecodeConfig(bytes.NewReader(content))
	format, known := formats[name]
	switch {
	case !known:
		return nil, errors.New("not a JPEG, PNG or WebP image")
	case err != nil:
		return nil, fmt.Errorf("cannot decode the image: %w", err)
	case config.Width < 1 || config.Height < 1 || config.Width > maxPixels/config.Height:
		return nil, fmt.Errorf("the image is %d×%d, want 1 to %d pixels", config.Width, config.Height, maxPixels)
	}
	decoded, _, err := image.Decode(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("cannot decode the image: %w", err)
	}
	p := pictureOf(decoded, format == imagemeta.WebP)
	p.orientation, err = orientationOf(content, format)
	if err != nil {
		return nil, fmt.Errorf("the EXIF data, which says which way is up, is damaged: %w", err)
	}
	return p, nil
}

// orientation says how an image is stored: the upright one is mirrored as the first two
// say, and then its rows become columns as the third says.
type orientation struct{ mirrorX, mirrorY, transposed bool }

// orientations holds EXIF's. Any other number means upright, as it does to viewers.
var orientations = map[string]orientation{
	"2": {mirrorX: true},
	"3": {mirrorX: true, mirrorY: true},
	"4": {mirrorY: true},
	"5": {transposed: true},
	"6": {mirrorX: true, transposed: true},
	"7": {mirrorX: true, mirrorY: true, transposed: true},
	"8": {mirrorY: true, transposed: true},
}

func orientationOf(content []byte, format imagemeta.ImageFormat) (orientation, error) {
	var found orientation
	_, err := imagemeta.Decode(imagemeta.Options{
		R:               bytes.NewReader(content),
		ImageFormat:     format,
		Sources:         imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Namespace == "IFD0" && tag.Tag == "Orientation" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			found = orientations[fmt.Sprint(tag.Value)] // it may be stored as any kind of integer
			return imagemeta.ErrStopWalking
		},
	})
	return found, err
}
