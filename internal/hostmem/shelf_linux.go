package hostmem

import (
	"cmp"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Shelf moves data that is seldom read out of memory, into a temporary file that is then
// mapped at the same addresses. So the data stays readable all along, from any goroutine.
// The file has no name, and goes when the memory is unmapped.
//
// The zero value is ready for use. It serves one piece of data, and one goroutine at a time.
type Shelf struct{ filed bool }

// Put shelves data, which never changes any more and lies in memory from [Map] or in a block
// from [BlockOf]. Data that is small, or for which no disk has room, stays in memory.
func (s *Shelf) Put(data []byte) {
	const smallest = 128 << 10
	if len(data) < smallest {
		return
	}
	pages := wholePages(data)
	if s.filed {
		_ = unix.Madvise(pages, unix.MADV_DONTNEED) // only a hint, since the file has them
		return
	}
	s.filed = moveToFile(pages)
}

func wholePages(data []byte) []byte {
	page := os.Getpagesize()
	data = data[-addressOf(data)%uintptr(page):]
	return data[:len(data)/page*page]
}

func moveToFile(pages []byte) bool {
	f, err := os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "volute-weights")
	if err != nil {
		return false
	}
	defer f.Close()
	if os.Remove(f.Name()) != nil || !isRoomyDisk(f, len(pages)) {
		return false
	}
	if _, err := f.Write(pages); err != nil {
		return false
	}
	return mapOver(pages, f)
}

// mapOver maps f in the place of pages. It first tries elsewhere: some file systems (9p, FUSE)
// refuse shared mappings, and Linux may have dropped the old pages by the time they do.
func mapOver(pages []byte, f *os.File) bool {
	const protection = unix.PROT_READ | unix.PROT_WRITE
	trial, err := unix.Mmap(int(f.Fd()), 0, len(pages), protection, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	unmapPages(trial)
	_, err = unix.MmapPtr(int(f.Fd()), 0, unsafe.Pointer(&pages[0]), uintptr(len(pages)), protection, unix.MAP_SHARED|unix.MAP_FIXED)
	return err == nil
}

// isRoomyDisk reports whether f's file system can spare size bytes, and is not memory itself.
func isRoomyDisk(f *os.File, size int) bool {
	const leftToOthers = 1 << 30
	var stat unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &stat) != nil || stat.Type == unix.TMPFS_MAGIC {
		return false
	}
	return stat.Bavail*uint64(stat.Bsize) > uint64(size)+leftToOthers
}
