package checkpoint

import (
	"archive/zip"
	"bufio"
	"bytes"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

// torch.save writes a pickle, whose tensors point into storages that lie beside it. Since
// PyTorch 1.6 all are members of a zip archive. Before, they followed one another.
//
// The code here fails through [ir.Failf].

// torchFile is either kind.
type torchFile struct {
	root any
	// read returns the bytes of the storage with a key.
	read func(key string) []byte
}

// legacyMagic is the number that a file of the older kind starts with, in a pickle.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// torchOpener returns what opens a file that torch.save wrote, and nil for any other.
func torchOpener(r io.ReaderAt) func(r io.ReaderAt, size int64) torchFile {
	start := make([]byte, 32)
	n, _ := r.ReadAt(start, 0) // the caller meets any error again
	switch start = start[:n]; {
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return openTorchZip
	case n > 0 && start[0] == opProto && bytes.Contains(start, []byte(legacyMagic)):
		return openTorchLegacy
	}
	return nil
}

func openTorchZip(r io.ReaderAt, size int64) torchFile {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		ir.Failf("the archive is truncated or corrupt: %w", err)
	}
	members := map[string]*zip.File{}
	for _, member := range archive.File {
		_, name, _ := strings.Cut(member.Name, "/") // all lie in one folder, of any name
		members[name] = member
	}
	read := func(name string) []byte {
		if members[name] == nil {
			ir.Failf("the archive is not a whole one of torch.save: it lacks %q", name)
		}
		data, err := readMember(members[name])
		if err != nil {
			ir.Failf("the archive's %q is corrupt: %w", name, err)
		}
		return data
	}
	if members["constants.pkl"] != nil {
		ir.Failf("it is a TorchScript program; save its state_dict() with torch.save")
	}
	if members["byteorder"] != nil && string(read("byteorder")) != "little" {
		ir.Failf("it is not little-endian")
	}
	u := unpickler{r: bytes.NewBuffer(read("data.pkl"))}
	return torchFile{root: u.next(), read: func(key string) []byte { return read(path.Join("data", key)) }}
}

func readMember(member *zip.File) ([]byte, error) {
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := readBytes(r, int64(member.UncompressedSize64))
	if err == nil {
		_, err = io.Copy(io.Discard, r) // the checksum is compared at the end
	}
	return data, err
}

func readBytes(r io.Reader, count int64) ([]byte, error) {
	t := ir.TypeOf(ir.Uint8, int(count))
	if err := t.Shape.Check(); err != nil {
		return nil, err
	}
	a, err := ir.Allocate(t)
	if err == nil {
		_, err = io.ReadFull(r, a.Data)
	}
	return a.Data, err
}

func openTorchLegacy(r io.ReaderAt, size int64) torchFile {
	u := unpickler{r: bufio.NewReader(io.NewSectionReader(r, 0, size))}
	u.next() // the magic number
	u.next() // the format's version
	if as[*object](u.next()).lookup("little_endian") != true {
		ir.Failf("it is not little-endian")
	}
	root := u.next()
	storages := map[string]storage{}
	for _, id := range u.persistent {
		if s, isStorage := storageOf(id); isStorage {
			storages[s.key] = s
		}
	}

	// The storages follow a list of their keys, each after its count of elements.
	const countBytes = 8
	keys := as[*object](u.next()).items
	sections := map[string]*io.SectionReader{}
	offset := u.offset
	for _, key := range keys {
		s, known := storages[as[string](key)]
		wellFormed(known)
		length := int64(s.typ().Bytes())
		sections[s.key] = io.NewSectionReader(r, offset+countBytes, length)
		offset += countBytes + length
		if offset > size {
			ir.Failf("the file is truncated: it ends within its tensors")
		}
	}
	return torchFile{root: root, read: func(key string) []byte {
		wellFormed(sections[key] != nil)
		data, err := readBytes(sections[key], sections[key].Size())
		if err != nil {
			panic(fmt.Errorf("storage %q: %w", key, err))
		}
		return data
	}}
}
