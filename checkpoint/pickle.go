package checkpoint

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// A pickle is a program for a stack machine, which in Python may call any function. Here
// nothing is ever called or imported: a call is only written down, as an [object].
//
// A value is a bool, an int64, a string, an *object or, if it is of no use here, nil.

// object is a container, a global's name, or the result of calling one.
type object struct {
	// class is "module.name", or one of the constants below.
	class string
	args  []any // of a call
	items []any // of a sequence
	pairs []any // of a mapping: keys and values in turn
}

const (
	sequenceClass   = "(sequence)"
	mappingClass    = "(mapping)"
	persistentClass = "(persistent)" // stands for data outside the pickle; args are its ID
)

// The opcodes that Python writes in protocols 2 to 5.
const (
	opMark, opStop, opPop, opPopMark                                   = '(', '.', '0', '1'
	opProto, opFrame                                                   = 0x80, 0x95
	opNone, opTrue, opFalse, opFloat                                   = 'N', 0x88, 0x89, 'G'
	opInt1, opInt2, opInt4, opLong1, opLong4                           = 'K', 'M', 'J', 0x8a, 0x8b
	opText1, opText4, opText8, opString1, opString4                    = 0x8c, 'X', 0x8d, 'U', 'T'
	opBytes1, opBytes4, opBytes8, opByteArray                          = 'C', 'B', 0x8e, 0x96
	opEmptyTuple, opTuple, opTuple1, opTuple2, opTuple3                = ')', 't', 0x85, 0x86, 0x87
	opEmptyList, opAppend, opAppends                                   = ']', 'a', 'e'
	opEmptySet, opAddItems, opFrozenSet                                = 0x8f, 0x90, 0x91
	opEmptyDict, opSetItem, opSetItems                                 = '}', 's', 'u'
	opPut1, opPut4, opMemoize, opGet1, opGet4                          = 'q', 'r', 0x94, 'h', 'j'
	opGlobal, opStackGlobal, opReduce, opNew, opNewEx, opBuild, opPers = 'c', 0x93, 'R', 0x81, 0x92, 'b', 'Q'
)

// lengthBytes says how wide the length is that follows the opcode of each kind of string.
var lengthBytes = map[byte]int{
	opText1: 1, opString1: 1, opBytes1: 1,
	opText4: 4, opString4: 4, opBytes4: 4,
	opText8: 8, opBytes8: 8, opByteArray: 8,
}

// maxOpcodes bounds the memory for a pickle's objects. A tensor takes about thirty.
const maxOpcodes = 1 << 24

// unpickler reads pickles, one after another. It fails through [ir.Failf].
type unpickler struct {
	r interface {
		io.Reader
		ReadString(delimiter byte) (string, error)
	}
	offset     int64 // how much has been read
	stack      []any
	marks      []int
	memo       map[uint64]any
	persistent []*object // all that have been met
}

// next returns the value of the next pickle.
func (u *unpickler) next() any {
	u.stack = nil
	u.marks = nil
	u.memo = map[uint64]any{}
	for range maxOpcodes {
		opcode := byte(u.number(1))
		if opcode == opStop {
			return u.pop()
		}
		if !u.scalar(opcode) && !u.container(opcode) && !u.call(opcode) && !u.bookkeeping(opcode) {
			ir.Failf("the pickle is corrupt, or older than protocol 2: it has the opcode %#x at byte %d", opcode, u.offset-1)
		}
	}
	panic(fmt.Errorf("the pickle is past the limit of %d opcodes", maxOpcodes))
}

// Each of the next four methods reports whether an opcode was one of its own.

func (u *unpickler) scalar(opcode byte) bool {
	switch opcode {
	case opNone:
		u.push(nil)
	case opTrue, opFalse:
		u.push(opcode == opTrue)
	case opFloat:
		u.number(8)
		u.push(nil)
	case opInt1:
		u.push(int64(u.number(1)))
	case opInt2:
		u.push(int64(u.number(2)))
	case opInt4:
		u.push(int64(int32(u.number(4))))
	case opLong1:
		u.push(u.long(u.number(1)))
	case opLong4:
		u.push(u.long(u.number(4)))
	default:
		width, isString := lengthBytes[opcode]
		if isString {
			u.push(u.text(u.number(width)))
		}
		return isString
	}
	return true
}

func (u *unpickler) container(opcode byte) bool {
	switch opcode {
	case opEmptyTuple, opEmptyList, opEmptySet:
		u.push(&object{class: sequenceClass})
	case opEmptyDict:
		u.push(&object{class: mappingClass})
	case opTuple, opFrozenSet:
		u.push(&object{class: sequenceClass, items: u.popToMark()})
	case opTuple1, opTuple2, opTuple3:
		u.push(&object{class: sequenceClass, items: u.popSome(int(opcode-opTuple1) + 1)})
	case opAppend:
		u.addItems(u.popSome(1))
	case opAppends, opAddItems:
		u.addItems(u.popToMark())
	case opSetItem:
		u.addPairs(u.popSome(2))
	case opSetItems:
		u.addPairs(u.popToMark())
	default:
		return false
	}
	return true
}

func (u *unpickler) call(opcode byte) bool {
	switch opcode {
	case opGlobal:
		module := u.line()
		u.push(&object{class: module + "." + u.line()})
	case opStackGlobal:
		names := u.popSome(2)
		u.push(&object{class: as[string](names[0]) + "." + as[string](names[1])})
	case opNewEx:
		u.pop() // the keyword arguments
		fallthrough
	case opReduce, opNew:
		args := as[*object](u.pop()).items
		u.push(&object{class: as[*object](u.pop()).class, args: args})
	case opBuild:
		u.pop() // an object's attributes
	case opPers:
		o := &object{class: persistentClass, args: []any{u.pop()}}
		u.persistent = append(u.persistent, o)
		u.push(o)
	default:
		return false
	}
	return true
}

func (u *unpickler) bookkeeping(opcode byte) bool {
	switch opcode {
	case opProto:
		u.number(1)
	case opFrame:
		u.number(8)
	case opMark:
		u.marks = append(u.marks, len(u.stack))
	case opPop:
		u.pop()
	case opPopMark:
		u.popToMark()
	case opPut1:
		u.memo[u.number(1)] = u.top()
	case opPut4:
		u.memo[u.number(4)] = u.top()
	case opMemoize:
		u.memo[uint64(len(u.memo))] = u.top()
	case opGet1:
		u.recall(u.number(1))
	case opGet4:
		u.recall(u.number(4))
	default:
		return false
	}
	return true
}

func (u *unpickler) push(value any) { u.stack = append(u.stack, value) }

func (u *unpickler) pop() any { return u.popSome(1)[0] }

func (u *unpickler) top() any {
	value := u.pop()
	u.push(value)
	return value
}

func (u *unpickler) popSome(count int) []any {
	rest := len(u.stack) - count
	wellFormed(count >= 0 && rest >= 0)
	values := slices.Clone(u.stack[rest:])
	u.stack = u.stack[:rest]
	return values
}

func (u *unpickler) popToMark() []any {
	wellFormed(len(u.marks) > 0)
	mark := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.popSome(len(u.stack) - mark)
}

func (u *unpickler) recall(key uint64) {
	value, known := u.memo[key]
	wellFormed(known)
	u.push(value)
}

func (u *unpickler) addItems(items []any) {
	o := as[*object](u.top())
	o.items = append(o.items, items...)
}

func (u *unpickler) addPairs(pairs []any) {
	wellFormed(len(pairs)%2 == 0)
	o := as[*object](u.top())
	o.pairs = append(o.pairs, pairs...)
}

// number reads an unsigned one, of at most 8 bytes.
func (u *unpickler) number(width int) uint64 {
	var data [8]byte
	_, err := io.ReadFull(u.r, data[:width])
	u.advance(int64(width), err)
	return binary.LittleEndian.Uint64(data[:])
}

// long reads a signed number. It returns nil for one that no int64 holds.
func (u *unpickler) long(width uint64) any {
	if width > 8 {
		u.text(width)
		return nil
	}
	unused := 64 - 8*width
	return int64(u.number(int(width))<<unused) >> unused
}

// text takes no more memory than the file bears out.
func (u *unpickler) text(length uint64) string {
	wellFormed(int64(length) >= 0)
	var data bytes.Buffer
	u.advance(io.CopyN(&data, u.r, int64(length)))
	return data.String()
}

func (u *unpickler) line() string {
	line, err := u.r.ReadString('\n')
	u.advance(int64(len(line)), err)
	return line[:len(line)-1]
}

func (u *unpickler) advance(count int64, err error) {
	if err != nil {
		ir.Failf("the file is truncated or corrupt within its pickle: %w", err)
	}
	u.offset += count
}

func wellFormed(ok bool) {
	if !ok {
		ir.Failf("the pickle is corrupt")
	}
}

func as[T any](value any) T {
	typed, ok := value.(T)
	wellFormed(ok)
	return typed
}
