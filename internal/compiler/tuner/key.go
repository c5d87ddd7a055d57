package tuner

import (
	"crypto/sha256"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// format changes when entries written before must no longer be found.
const format = 1

// key names a cache entry: it is a hash, in hexadecimal, of all that a choice
// depends on.
type key string

// keys returns the key of a request's very shapes, and the one that it shares
// with similar shapes. Under Deterministic they are the same, since a choice
// must not depend on which shape came first.
func (t *Tuner) keys(r Request) (exact, bucket key) {
	c := t.config
	hash := func(kind string, task driver.Task) key {
		text := fmt.Appendf(nil, "%d %s %q", format, kind, t.info.Fingerprint)
		text = fmt.Appendf(text, " %d %d %q %q", forbidden(c, r), c.WorkspaceLimit, c.Deny, c.Force)
		for _, call := range task {
			text = fmt.Appendf(text, " %#v %v %v %v", call.Op, call.In, call.Stable, call.Loop)
		}
		sum := sha256.Sum256(text)
		return key(fmt.Sprintf("%x", sum[:16]))
	}
	if exact = hash("exact", r.Task); c.Deterministic {
		return exact, exact
	}
	similar := make(driver.Task, len(r.Task))
	for i, call := range r.Task {
		similar[i] = call
		similar[i].Op, similar[i].In = ir.Bucket(call.Op, call.In)
	}
	return exact, hash("bucket", similar)
}
