package format

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// MaxOverlap bounds how many times over a file of external data is read. Tied
// weights share their bytes, but a small file must not fill the memory.
const MaxOverlap = 8

// extent is where a tensor's bytes lie.
type extent struct {
	file           string
	offset, length int64 // a length of -1 was not given
}

func parseExtent(entries []*pb.Entry) (e extent, err error) {
	e.length = -1
	for _, entry := range entries {
		var number uint64
		switch entry.Key {
		case "location":
			e.file = entry.Value
		case "offset":
			number, err = strconv.ParseUint(entry.Value, 10, 62)
			e.offset = int64(number)
		case "length":
			number, err = strconv.ParseUint(entry.Value, 10, 62)
			e.length = int64(number)
		}
		if err != nil {
			return e, fmt.Errorf("the external data's %s, %q, is not a number of bytes", entry.Key, entry.Value)
		}
	}
	if e.file == "" {
		return e, errors.New("the external data has no location")
	}
	local := path.Clean(strings.ReplaceAll(e.file, `\`, "/"))
	if !fs.ValidPath(local) || strings.HasPrefix(local[1:], ":") {
		return e, fmt.Errorf("external data %q is outside the model's folder", e.file)
	}
	e.file = local
	return e, nil
}

func (r *Reader) readExternal(typ ir.Type, entries []*pb.Entry) (ir.Array, error) {
	e, err := parseExtent(entries)
	if err != nil {
		return ir.Array{}, err
	}
	size := int64(typ.Bytes())
	if e.length >= 0 && e.length != size {
		return ir.Array{}, fmt.Errorf("the dimensions say %v, which is %d bytes, but the external data has %d", typ, size, e.length)
	}
	if r.Folder == nil {
		return ir.Array{}, fmt.Errorf("the data is in the file %q, which bytes alone do not lead to; load the model from its folder", e.file)
	}
	for name := e.file; name != "."; name = path.Dir(name) {
		if info, err := fs.Lstat(r.Folder, name); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return ir.Array{}, fmt.Errorf("external data %q is behind a link, which may lead outside the model's folder", e.file)
		}
	}
	info, err := fs.Stat(r.Folder, e.file) // before opening it, which would hang on a pipe
	switch {
	case err != nil:
		return ir.Array{}, fmt.Errorf("external data must be in the model's folder: %w", err)
	case !info.Mode().IsRegular():
		return ir.Array{}, fmt.Errorf("external data %q is not a regular file", e.file)
	case info.Size() < e.offset+size:
		return ir.Array{}, fmt.Errorf("external data %q is truncated or a Git LFS pointer: it has %d bytes, and %v ends at %d",
			e.file, info.Size(), typ, e.offset+size)
	}
	if r.external[e.file] += size; r.external[e.file] > MaxOverlap*info.Size() {
		return ir.Array{}, fmt.Errorf("the tensors in %q overlap past the limit of %d times its size", e.file, MaxOverlap)
	}
	data, err := r.allocate(typ.Bytes())
	if err != nil {
		return ir.Array{}, err
	}
	return ir.Array{Type: typ, Data: data}, readAt(r.Folder, e, data)
}

func readAt(folder fs.FS, e extent, dst []byte) error {
	f, err := folder.Open(e.file)
	if err != nil {
		return err
	}
	defer f.Close()
	if seeker, ok := f.(io.Seeker); ok {
		_, err = seeker.Seek(e.offset, io.SeekStart)
	} else {
		_, err = io.CopyN(io.Discard, f, e.offset)
	}
	if err == nil {
		_, err = io.ReadFull(f, dst)
	}
	return err
}

// Folder returns the files beside a model. It follows a link only to a file in
// that folder or, if the model is a link itself as in Hugging Face's cache, in
// the folder that it leads to.
func Folder(model string) (fs.FS, error) {
	model, err := filepath.Abs(model)
	if err != nil {
		return nil, err
	}
	own, err := filepath.EvalSymlinks(filepath.Dir(model))
	if err != nil {
		return nil, err
	}
	target, err := filepath.EvalSymlinks(model)
	if err != nil {
		target = filepath.Join(own, filepath.Base(model)) // a pipe leads nowhere
	}
	return folder{own, filepath.Dir(target)}, nil
}

// folder is the model's folder, and another that links may lead to.
type folder [2]string

func (f folder) locate(name string) (string, error) {
	target, err := filepath.EvalSymlinks(filepath.Join(f[0], filepath.FromSlash(name)))
	if err != nil {
		return "", err
	}
	for _, allowed := range f {
		if relative, err := filepath.Rel(allowed, target); err == nil && filepath.IsLocal(relative) {
			return target, nil
		}
	}
	return "", fmt.Errorf("%q leads outside the model's folder", name)
}

func (f folder) Open(name string) (fs.File, error) {
	target, err := f.locate(name)
	if err != nil {
		return nil, err
	}
	return os.Open(target)
}

func (f folder) Stat(name string) (fs.FileInfo, error) {
	target, err := f.locate(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(target)
}
