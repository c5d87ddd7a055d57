package images_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/color/palette"
	"image/draw"
	"image/jpeg"
	"image/png"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/images"
	"github.com/volute-ml/volute/internal/testing/torchtest"
)

const level = 1.0 / 255

func asPNG(t *testing.T, m image.Image) []byte {
	var file bytes.Buffer
	require.NoError(t, png.Encode(&file, m))
	return file.Bytes()
}

func asJPEG(t *testing.T, m image.Image) []byte {
	var file bytes.Buffer
	require.NoError(t, jpeg.Encode(&file, m, &jpeg.Options{Quality: 100}))
	return file.Bytes()
}

func save(t *testing.T, dir, name string, content []byte) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, content, 0o666))
	return path
}

func decode(t *testing.T, transform images.Transform, content []byte) []float32 {
	batch, err := transform.Decode(bytes.NewReader(content))
	require.NoError(t, err)
	return batch.Float32s()
}

// painted returns a grey image with a level for each pixel.
func painted(width, height int, at func(x, y int) int) *image.Gray {
	m := image.NewGray(image.Rect(0, 0, width, height))
	for i := range m.Pix {
		m.Pix[i] = uint8(at(i%width, i/width))
	}
	return m
}

func TestEveryKindOfFileGivesItsColour(t *testing.T) {
	bounds := image.Rect(0, 0, 17, 9)
	filled := func(m draw.Image, c color.Color) image.Image {
		draw.Draw(m, bounds, image.NewUniform(c), image.Point{}, draw.Src)
		return m
	}
	stored := func(name string) []byte {
		content, err := os.ReadFile(filepath.Join("testdata", name))
		require.NoError(t, err)
		return content
	}
	orange, want := color.RGBA{240, 120, 20, 255}, [3]float64{240, 120, 20}
	faint := color.NRGBA{255, 0, 100, 51}
	for name, c := range map[string]struct {
		content   []byte
		want      [3]float64
		tolerance float64
	}{
		"RGB":           {asPNG(t, filled(image.NewRGBA(bounds), orange)), want, 1e-4},
		"16 bits":       {asPNG(t, filled(image.NewRGBA64(bounds), orange)), want, 1e-4},
		"palette":       {asPNG(t, filled(image.NewPaletted(bounds, append(palette.WebSafe[:9:9], orange)), orange)), want, 1e-4},
		"grey":          {asPNG(t, filled(image.NewGray(bounds), color.Gray{77})), [3]float64{77, 77, 77}, 1e-4},
		"dim 16 bits":   {asPNG(t, filled(image.NewGray16(bounds), color.Gray16{100})), [3]float64{100.0 / 257, 100.0 / 257, 100.0 / 257}, 1e-4},
		"alpha":         {asPNG(t, filled(image.NewNRGBA(bounds), faint)), [3]float64{255, 204, 224}, 1e-4},
		"16-bit alpha":  {asPNG(t, filled(image.NewNRGBA64(bounds), faint)), [3]float64{255, 204, 224}, 0.01},
		"JPEG":          {asJPEG(t, filled(image.NewRGBA(bounds), orange)), want, 1.5},
		"grey JPEG":     {asJPEG(t, filled(image.NewGray(bounds), color.Gray{77})), [3]float64{77, 77, 77}, 1e-4},
		"CMYK":          {stored("cmyk.jpg"), want, 1e-4},
		"lossless WebP": {stored("lossless.webp"), want, 1e-4},
		"lossy WebP":    {stored("lossy.webp"), want, 1.5},
		"alpha WebP":    {stored("alpha.webp"), [3]float64{240, 120, 51}, 2},
	} {
		for i, got := range decode(t, images.Transform{Width: 5, Height: 4}, c.content) {
			require.InDelta(t, c.want[i/20], got*255, c.tolerance, name)
		}
		grey := decode(t, images.Transform{Width: 1, Height: 1, Grey: true}, c.content)
		require.InDelta(t, 0.299*c.want[0]+0.587*c.want[1]+0.114*c.want[2], grey[0]*255, c.tolerance, name)
	}
}

func TestNormalizingAndLayout(t *testing.T) {
	m := image.NewRGBA(image.Rect(0, 0, 2, 1))
	copy(m.Pix, []uint8{0, 51, 102, 255, 153, 204, 255, 255})
	transform := images.Transform{Width: 2, Height: 1, Mean: []float32{0, 0.2, 1}, Deviation: []float32{0.5}}
	assert.InDeltaSlice(t, []float32{0, 1.2, 0, 1.2, -1.2, 0}, decode(t, transform, asPNG(t, m)), 1e-6)
	transform.ChannelsLast = true
	assert.InDeltaSlice(t, []float32{0, 0, -1.2, 1.2, 1.2, 0}, decode(t, transform, asPNG(t, m)), 1e-6)
}

func TestResizingIsATriangleFilter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	weight := func(from, to, source, pixel int) float64 {
		scale := float64(from) / float64(to)
		return max(0, 1-math.Abs(float64(source)+0.5-(float64(pixel)+0.5)*scale)/max(scale, 1))
	}
	for range 40 {
		width, height := 1+random.IntN(50), 1+random.IntN(50)
		m := painted(width, height, func(int, int) int { return random.IntN(256) })
		transform := images.Transform{Width: 1 + random.IntN(20), Height: 1 + random.IntN(20), Stretch: true, Grey: true}
		for i, got := range decode(t, transform, asPNG(t, m)) {
			var sum, total float64
			for at, v := range m.Pix {
				w := weight(width, transform.Width, at%width, i%transform.Width) * weight(height, transform.Height, at/width, i/transform.Width)
				sum += w * float64(v) * level
				total += w
			}
			require.InDelta(t, sum/total, got, 1e-4, "%d×%d to %+v", width, height, transform)
		}
	}
}

// withEXIF returns a JPEG file with an orientation.
func withEXIF(content []byte, orientation byte) []byte {
	exif := "Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00" + string(
		orientation,
	) + "\x00\x00\x00\x00\x00\x00"
	return slices.Concat(content[:2], []byte{0xff, 0xe1, 0, byte(len(exif) + 2)}, []byte(exif), content[2:])
}

func TestImagesAreTurnedUpright(t *testing.T) {
	const w, h = 31, 20
	upright := func(x, y int) int { return 2*x + 9*y }
	transform := images.Transform{Width: 8, Height: 5, Resize: 11, Grey: true}
	want := decode(t, transform, asPNG(t, painted(w, h, upright)))
	for orientation, stored := range []*image.Gray{
		0: painted(w, h, upright),
		1: painted(w, h, upright),
		2: painted(w, h, func(x, y int) int { return upright(w-1-x, y) }),
		3: painted(w, h, func(x, y int) int { return upright(w-1-x, h-1-y) }),
		4: painted(w, h, func(x, y int) int { return upright(x, h-1-y) }),
		5: painted(h, w, func(x, y int) int { return upright(y, x) }),
		6: painted(h, w, func(x, y int) int { return upright(w-1-y, x) }),
		7: painted(h, w, func(x, y int) int { return upright(w-1-y, h-1-x) }),
		8: painted(h, w, func(x, y int) int { return upright(y, h-1-x) }),
	} {
		assert.InDeltaSlice(t, want, decode(t, transform, withEXIF(asJPEG(t, stored), byte(orientation))), level, "orientation %d", orientation)
	}
}

const torchvision = `import numpy
import torchvision
from PIL import Image, ImageOps
y, x = numpy.mgrid[:151, :203]
waves = Image.fromarray(numpy.stack([128 + 90 * numpy.sin(x / a + y / b) for a, b in ((29, 40), (37, -23), (50, 31))], -1).astype('uint8'))
exif = Image.Exif()
exif[0x112] = %d
waves.convert(%q).save(%q, exif=exif, quality=95, %s)
T = torchvision.transforms
steps = [T.Resize(64), T.CenterCrop(56), T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
return [T.Compose(steps)(ImageOps.exif_transpose(Image.open(%[3]q)).convert('RGB')).double()]`

func TestAgreesWithTorchvision(t *testing.T) {
	for i, c := range []struct {
		extension, mode, options string
		levels                   float64
	}{
		{"png", "RGB", "", 1.01}, // Pillow rounds after each axis
		{"png", "P", "", 1.01},
		{"webp", "RGB", "lossless=True", 1.01},
		{"jpg", "L", "", 2},
		{"jpg", "CMYK", "", 2},
		{"jpg", "RGB", "subsampling=0", 2.5},
		{"jpg", "RGB", "subsampling=1", 2.5},
		{"jpg", "RGB", "progressive=True", 2.5},
		{"webp", "RGB", "", 2.5},
	} {
		path := filepath.Join(t.TempDir(), "image."+c.extension)
		want := torchtest.Eval(t, fmt.Sprintf(torchvision, 8-i%8, c.mode, path, c.options))[0]
		got, err := images.ImageNet(56).Read(path)
		require.NoError(t, err)
		require.InDeltaSlice(t, want.Floats(), got.Float32s(), c.levels*level/0.224, "%+v", c)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	m := painted(40, 40, func(x, y int) int { return x * y })
	whole, photo := asPNG(t, m), asJPEG(t, m)
	flipped := slices.Clone(whole)
	flipped[len(whole)/2] ^= 1
	bomb := slices.Clone(whole)
	copy(bomb[16:], "\x00\x01\x00\x00\x00\x01\x00\x00")
	binary.BigEndian.PutUint32(bomb[29:], crc32.ChecksumIEEE(bomb[12:29]))
	webp, err := os.ReadFile("testdata/lossy.webp")
	require.NoError(t, err)

	refused := func(path, cause string) {
		_, err := images.ImageNet(8).Read(path)
		require.ErrorContains(t, err, path)
		require.ErrorContains(t, err, cause)
	}
	dir := t.TempDir()
	refused(save(t, dir, "page.jpg", []byte("<html>Not found</html>")), "not a JPEG, PNG or WebP")
	refused(save(t, dir, "empty.jpg", nil), "not a JPEG, PNG or WebP")
	refused(save(t, dir, "flipped.png", flipped), "cannot decode")
	refused(save(t, dir, "bomb.png", bomb), "65536×65536")
	for _, content := range [][]byte{whole, photo, webp} {
		for end := 16; end < len(content)-8; end += 7 {
			refused(save(t, dir, "cut.png", content[:end]), "cannot decode")
		}
	}
	sparse := save(t, dir, "huge.png", whole)
	require.NoError(t, os.Truncate(sparse, 1<<29+1))
	refused(sparse, "past the limit")
}

func TestBadTransformsAreRefused(t *testing.T) {
	for message, transform := range map[string]images.Transform{
		"the size is 0×0":         {},
		"Resize must be at least": {Width: 8, Height: 8, Resize: 4},
		"3 means and 0 dev":       {Width: 8, Height: 8, Grey: true, Mean: []float32{1, 2, 3}},
		"finite and positive":     {Width: 8, Height: 8, Deviation: []float32{0}},
	} {
		_, err := transform.Read("testdata/cmyk.jpg")
		require.ErrorContains(t, err, message)
	}
}

// pets makes a folder of ramps: a pixel's level is its position, plus its file's number.
func pets(t *testing.T, extra ...string) string {
	dir := t.TempDir()
	for i, name := range append([]string{"cat/a.png", "cat/old/b.PNG", "dog/c.jpg", "dog/d.png", "dog/e.png"}, extra...) {
		save(t, dir, name, asPNG(t, painted(12, 12, func(x, y int) int { return 12*y + x + i })))
	}
	return dir
}

func TestFolders(t *testing.T) {
	dir := pets(t, ".DS_Store", "cat/._a.png", "dog/Thumbs.db")
	folder, err := images.OpenFolder(dir)
	require.NoError(t, err)
	assert.Equal(t, []string{"cat", "dog"}, folder.Classes)
	require.Len(t, folder.Files, 5)
	batch, err := folder.Collate(images.Transform{Width: 12, Height: 12, Grey: true})([]int{3, 1})
	require.NoError(t, err)
	assert.Equal(t, []int32{1, 0}, batch[1].Data())
	levels := batch[0].Data().([]float32)
	assert.InDeltaSlice(t, []float32{3 * level, level}, []float32{levels[0], levels[144]}, 1e-6)

	kept, held := folder.Split(0.3, 1)
	assert.ElementsMatch(t, folder.Files, slices.Concat(kept.Files, held.Files))
	assert.Equal(t, []int{0, 1}, []int{held.Files[0].Class, held.Files[1].Class})

	renumbered, err := images.OpenFolder(dir, "ant", "dog", "cat")
	require.NoError(t, err)
	assert.Equal(t, 2, renumbered.Files[0].Class)
	_, err = images.OpenFolder(dir, "cat")
	require.ErrorContains(t, err, "dog is none of the 1 classes")

	for extra, message := range map[string]string{
		"cat/notes.txt": "notes.txt is not named as",
		"loose.png":     "loose.png is in no class's folder",
		"bird/.hidden":  "bird holds no images",
	} {
		_, err := images.OpenFolder(pets(t, extra))
		require.ErrorContains(t, err, message)
	}
}

// epochs returns the images of a loader's batches from a position on.
func epochs(t *testing.T, folder images.Folder, a images.Augmentation, position int) [][]float32 {
	loader := data.Loader{Examples: len(folder.Files), BatchSize: 2, Epochs: 150, Shuffle: true, Seed: 3, Prefetch: 2}
	loader.Augment = folder.Augment(images.Transform{Width: 10, Height: 10, Resize: 12, Grey: true}, a)
	var all [][]float32
	for batch, err := range loader.From(position) {
		require.NoError(t, err)
		all = slices.AppendSeq(all, slices.Chunk(batch[0].Data().([]float32), 100))
	}
	return all
}

func TestAugmentation(t *testing.T) {
	folder, err := images.OpenFolder(pets(t))
	require.NoError(t, err)
	everything := images.Augmentation{LeastArea: 0.2, Flip: true}
	unbroken := epochs(t, folder, everything, 0)
	folder.Cache = -1
	assert.Equal(t, unbroken[7:], epochs(t, folder, everything, 4), "a resumed run")

	folder.Files = folder.Files[:1]
	corners := map[int]bool{}
	for _, m := range epochs(t, folder, images.Augmentation{Shift: true, Flip: true}, 0) {
		corners[int(math.Round(float64(m[0])*255))] = true
	}
	assert.Equal(t, []int{0, 1, 2, 9, 10, 11, 12, 13, 14, 21, 22, 23, 24, 25, 26, 33, 34, 35}, slices.Sorted(maps.Keys(corners)))

	// The slopes of a ramp tell how much of it is shown.
	var areas []float64
	for _, m := range epochs(t, folder, images.Augmentation{LeastArea: 0.3}, 0) {
		width, height := float64(m[57]-m[52])*255*2, float64(m[75]-m[25])*255*2/12
		require.InDelta(t, 0, math.Log(width/height), math.Log(4.0/3)+0.2)
		areas = append(areas, width*height/144)
	}
	assert.InDelta(t, 0.3, slices.Min(areas), 0.06)
	assert.InDelta(t, 1, slices.Max(areas), 0.1)
}

func TestDamageGivesAnErrorOrLevelsInRange(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.[jw]*")
	require.NoError(t, err)
	require.Len(t, paths, 4)
	contents := [][]byte{withEXIF(asJPEG(t, image.NewRGBA(image.Rect(0, 0, 20, 9))), 6)}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		contents = append(contents, content)
	}
	for _, content := range contents {
		for at := range content {
			damaged := slices.Clone(content)
			damaged[at] ^= 1 << (at % 3)
			if batch, err := (images.Transform{Width: 5, Height: 3}).Decode(bytes.NewReader(damaged)); err == nil {
				require.InDeltaSlice(t, slices.Repeat([]float32{0.5}, 45), batch.Float32s(), 0.5)
			}
		}
	}
}
