//go:build !amd64 && !arm64

package literal

func decode([]byte) (numbers []int64, targets []int) { return nil, nil }
