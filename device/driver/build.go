package driver

import "errors"

// ErrBuildFailed is wrapped by the error of a compiler or a library that would not
// prepare a candidate, and has run nothing. It comes from Build or Link. The tuner
// does without such a candidate unless it is the trusted one; a test fails.
var ErrBuildFailed = errors.New("build failed")
