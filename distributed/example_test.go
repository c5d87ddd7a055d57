package distributed_test

import (
	"fmt"

	"github.com/volute-ml/volute/distributed"
)

// All ranks train and evaluate, and one prints the result.
func Example() {
	if distributed.Rank() == 0 {
		fmt.Println("trained on", distributed.Size())
	}
	// Output: trained on 1
}
