package audio

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
)

// The rates that are taken, in hertz.
const (
	minRate = 1000
	maxRate = 768_000
)

func checkRate(rate int) error {
	if rate < minRate || rate > maxRate {
		return fmt.Errorf("the sample rate is %d Hz, want %d to %d", rate, minRate, maxRate)
	}
	return nil
}

// Resample returns a sound at another rate, with its length rounded up. It keeps the
// frequencies up to 80% of the highest that both rates can hold, and takes 80 dB off
// those that one cannot.
func Resample(sound []float32, from, to int) ([]float32, error) {
	s, err := resampled(func(dst []float32) (int, error) {
		n := copy(dst, sound)
		sound = sound[n:]
		return n, nil
	}, from, to)
	if err != nil {
		return nil, err
	}
	if float64(len(sound))*float64(to)/float64(from) > maxSamples {
		return nil, errTooLong
	}
	return s.all()
}

// resampled returns a source at another rate.
func resampled(s source, from, to int) (source, error) {
	if err := cmp.Or(checkRate(from), checkRate(to)); err != nil {
		return nil, err
	}
	if from == to {
		return s, nil
	}
	f := filterFor(from, to)
	before := f.taps/2 - 1
	r := &resampler{filter: f, source: s, window: make([]float32, before), left: unknown}
	return r.read, nil
}

// resampler slides a filter along a source, with silence before and after it.
type resampler struct {
	*filter
	source source
	window []float32 // the input, from the next result's first tap on
	offset int       // how far the next result lies past an input sample, in 1/up
	left   int       // how many results remain, or unknown until the source ends
}

func (r *resampler) read(dst []float32) (int, error) {
	if err := r.fetch((r.offset+(len(dst)-1)*r.down)/r.up + r.taps); err != nil {
		return 0, err
	}
	if r.left != unknown {
		dst = dst[:min(len(dst), r.left)]
		r.left -= len(dst)
	}
	at := 0
	whole, part := r.down/r.up, r.down%r.up
	for i := range dst {
		dst[i] = dot(r.phase(r.offset), r.window[at:])
		at += whole
		r.offset += part
		if r.offset >= r.up {
			r.offset -= r.up
			at++
		}
	}
	r.window = slices.Delete(r.window, 0, at)
	return len(dst), nil
}

// fetch makes the window so long, unless the source ends.
func (r *resampler) fetch(length int) error {
	have := len(r.window)
	if r.left != unknown || length <= have {
		return nil
	}
	r.window = slices.Grow(r.window, length-have)
	n, err := r.source.fill(r.window[have:length])
	r.window = r.window[:have+n]
	if err == nil && have+n < length {
		ahead := len(r.window) - (r.taps/2 - 1)
		r.left = max(ahead*r.up-r.offset+r.down-1, 0) / r.down
		r.window = append(r.window, make([]float32, r.taps)...)
	}
	return err
}

// dot takes weights in fours.
func dot(weights, x []float32) float32 {
	var a, b, c, d float32
	x = x[:len(weights)]
	for i := 0; i+4 <= len(weights); i += 4 {
		w, v := weights[i:i+4:i+4], x[i:i+4:i+4]
		a += w[0] * v[0]
		b += w[1] * v[1]
		c += w[2] * v[2]
		d += w[3] * v[3]
	}
	return (a + b) + (c + d)
}

// The low-pass filter is a sinc under a Kaiser window.
const (
	zeroCrossings = 24  // on each side
	cutoff        = 0.9 // as a share of the lower rate's highest frequency
	kaiserBeta    = 8.6
	// maxPhases bounds the table for rates with no large common factor. Times are
	// then rounded, by less than the filter lets through.
	maxPhases = 1 << 15
)

// filter holds the weights for a change of rate by up/down.
type filter struct {
	up, down int
	taps     int       // how many input samples make a result
	phases   int       // at how many times between two input samples a result may lie
	weights  []float32 // [phases+1, taps]
}

// filters saves making one for each file of a data set.
var filters, _ = lru.New[[2]int, *filter](8) // only a size below 1 fails

func filterFor(from, to int) *filter {
	f, ok := filters.Get([2]int{from, to})
	if !ok {
		f = newFilter(from, to)
		filters.Add([2]int{from, to}, f)
	}
	return f
}

func newFilter(from, to int) *filter {
	common := from
	for rest := to; rest != 0; {
		common, rest = rest, common%rest
	}
	band := cutoff * min(1, float64(to)/float64(from))
	reach := zeroCrossings / band
	f := &filter{up: to / common, down: from / common, taps: 4 * int(math.Ceil(reach/2))}
	f.phases = min(f.up, int(maxPhases*band))
	for phase := range f.phases + 1 {
		for tap := range f.taps {
			distance := float64(tap-(f.taps/2-1)) - float64(phase)/float64(f.phases)
			f.weights = append(f.weights, float32(band*sinc(band*distance)*kaiser(distance/reach)))
		}
	}
	return f
}

// phase returns the weights for a result that lies offset/up past an input sample.
func (f *filter) phase(offset int) []float32 {
	if f.phases != f.up {
		offset = (offset*f.phases + f.up/2) / f.up
	}
	return f.weights[offset*f.taps:][:f.taps]
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// kaiser is the window, from -1 to 1.
func kaiser(x float64) float64 {
	if math.Abs(x) >= 1 {
		return 0
	}
	return besselI0(kaiserBeta*math.Sqrt(1-x*x)) / kaiserPeak
}

var kaiserPeak = besselI0(kaiserBeta)

// besselI0 sums the series of the modified Bessel function of order 0.
func besselI0(x float64) float64 {
	const negligible = 1e-12
	sum, term := 1.0, 1.0
	for k := 1.0; term > negligible*sum; k++ {
		term *= x * x / (4 * k * k)
		sum += term
	}
	return sum
}
