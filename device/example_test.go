package device_test

import (
	"fmt"
	"log"

	"github.com/volute-ml/volute/device"
)

func ExampleOpen() {
	dev, err := device.Open("cpu") // or "auto", "cuda", "cuda:1"
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	fmt.Println(dev.Info().Name)
	// Output: cpu
}
