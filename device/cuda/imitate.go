package cuda

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/nvrtc"
)

// imitateVariable names the setting that makes a Hopper card act as another, so
// that the other's paths can be tested. Its value is an architecture, an older
// version of CUDA, or both: "sm_80,12.2".
const imitateVariable = "VOLUTE_CUDA_IMITATE"

// imitable has a common card of each architecture that can be imitated.
var imitable = map[string]cu.GPU{
	"sm_75":  {Name: "T4", Major: 7, Minor: 5, SMs: 40, MaxShared: 64 << 10},
	"sm_80":  {Name: "A100", Major: 8, SMs: 108, MaxShared: 163 << 10},
	"sm_86":  {Name: "A10", Major: 8, Minor: 6, SMs: 72, MaxShared: 99 << 10},
	"sm_120": {Name: "RTX 5080", Major: 12, SMs: 84, MaxShared: 99 << 10, MaxCluster: 8},
}

// imitate lowers the limits of a device that has compiled nothing yet.
func (d *Device) imitate(setting string) error {
	for part := range strings.FieldsFuncSeq(setting, func(r rune) bool { return r == ',' }) {
		var err error
		if card, ok := imitable[part]; ok {
			err = d.imitateCard(card)
		} else {
			err = d.imitateVersion(part)
		}
		if err != nil {
			return fmt.Errorf("%s=%s: %w", imitateVariable, setting, err)
		}
	}
	return nil
}

func (d *Device) imitateCard(card cu.GPU) error {
	if d.gpu.Major != 9 {
		return fmt.Errorf("only compute capability 9.0 can imitate, and %s has %d.%d", d.gpu.Name, d.gpu.Major, d.gpu.Minor)
	}
	d.compiler = newCompiler(nvrtc.Imitation(card.Capability(), d.gpu.Capability()))
	d.gpu.Name += " imitating " + card.Name
	d.gpu.Major = card.Major
	d.gpu.Minor = card.Minor
	d.gpu.SMs = min(d.gpu.SMs, card.SMs)
	d.gpu.MaxShared = min(d.gpu.MaxShared, card.MaxShared)
	d.gpu.MaxCluster = min(d.gpu.MaxCluster, card.MaxCluster)
	return nil
}

func (d *Device) imitateVersion(text string) error {
	var major, minor int
	_, _ = fmt.Sscanf(text, "%d.%d", &major, &minor) // other text does not come back the same
	version := 1000*major + 10*minor
	if cudaName(version) != text || major < oldestCUDA {
		return fmt.Errorf("want one of %s, or a version of CUDA such as 12.2", strings.Join(slices.Sorted(maps.Keys(imitable)), ", "))
	}
	d.cuda = min(d.cuda, version)
	d.gpu.Name += " under CUDA " + cudaName(d.cuda)
	return nil
}
