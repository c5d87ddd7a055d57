package ranks

import (
	"hash/fnv"
	"os"
	"sync"

	"github.com/volute-ml/volute/internal/dist/launch"
	"github.com/volute-ml/volute/internal/dist/mpi"
	"github.com/volute-ml/volute/internal/ir"
)

// Here returns this process's place in its job. What the launcher does not tell
// is asked of MPI, by joining the job. If that fails, so does every [Join], and
// nothing trains at the place that is then made up.
var Here = sync.OnceValue(func() launch.Place {
	place := launch.Here()
	if place.Size > 0 && place.LocalSize > 0 {
		return place
	}
	if w, err := join(); err == nil {
		return w.place
	}
	place.Size = max(place.Size, place.Rank+1)
	place.LocalSize = max(place.LocalSize, 1)
	return place
})

// complete fills in what a launcher left out. Ranks whose hosts have one name
// share a machine.
func complete(place launch.Place, world *mpi.World) (launch.Place, error) {
	place.Size = world.Size
	if place.LocalSize > 0 {
		return place, nil
	}
	name, _ := os.Hostname() // the nameless count as one machine
	digest := fnv.New64a()
	digest.Write([]byte(name))
	host := int64(digest.Sum64() >> 1)

	own := make([]int64, world.Size)
	hosts := make([]int64, world.Size)
	own[world.Rank] = host
	if err := world.Reduce(mpi.Max, ir.Int64, ir.AsBytes(hosts), ir.AsBytes(own)); err != nil {
		return place, err
	}
	for rank, other := range hosts {
		if rank == world.Rank {
			place.LocalRank = place.LocalSize
		}
		if other == host {
			place.LocalSize++
		}
	}
	return place, nil
}
