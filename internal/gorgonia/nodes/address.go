package nodes

import (
	"runtime"
	"slices"
)

// AddressesOf returns, in order, where in the program the user's calls at some sites lie.
func AddressesOf(sites map[string]bool) (addresses []uintptr) {
	places.Range(func(address, at any) bool {
		if p := at.(place); sites[p.site] && !p.inLibrary {
			addresses = append(addresses, address.(uintptr))
		}
		return true
	})
	slices.Sort(addresses)
	return addresses
}

// CallerAddress returns that of the user's call of the library, or 0.
func CallerAddress() uintptr {
	var callers [32]uintptr
	for _, address := range callers[:runtime.Callers(1, callers[:])] {
		if !placeOf(address).inLibrary {
			return address
		}
	}
	return 0
}
