package padding

// The rules see the exact trace's numbers only as extents, which note in a ledger all that is
// computed from them and asked of them. Other numbers that give the same answers lead the rules
// the same way, to the same graph. Checking that is many times cheaper than applying the rules.

// extent is a number of the exact trace, or one that follows from such numbers.
type extent struct {
	_      [0]func() // == would ask a question that no ledger notes
	value  int
	ledger *ledger // nil if it is the same for all traces
	entry  int
}

func fixed(value int) extent { return extent{value: value} }

func (a extent) plus(b extent) extent      { return combine(add, a, b) }
func (a extent) minus(b extent) extent     { return combine(subtract, a, b) }
func (a extent) times(b extent) extent     { return combine(multiply, a, b) }
func (a extent) over(b extent) extent      { return combine(divide, a, b) }
func (a extent) equals(b extent) bool      { return combine(askEqual, a, b).value != 0 }
func (a extent) exceeds(b extent) bool     { return combine(askGreater, a, b).value != 0 }
func (a extent) is(value int) bool         { return a.equals(fixed(value)) }
func (a extent) isMultiple(of extent) bool { return combine(remainder, a, of).is(0) }

// operation is how an entry of a ledger gets its value.
type operation uint8

const (
	given operation = iota // by the trace
	constant
	add
	subtract
	multiply
	divide
	remainder
	askEqual
	askGreater
)

func (op operation) of(a, b int) int {
	switch op {
	case add:
		return a + b
	case subtract:
		return a - b
	case multiply:
		return a * b
	case divide:
		return a / b
	case remainder:
		return a % b
	}
	if op == askEqual && a == b || op == askGreater && a > b {
		return 1
	}
	return 0
}

// entry is an operation on two earlier entries, or else a number that a holds.
type entry struct {
	op   operation
	a, b int
}

// ledger lists the entries of one walk, with the values that they had in it.
type ledger struct {
	entries []entry
	values  []int
	places  map[entry]int
}

func (l *ledger) note(e entry, value int) extent {
	at, known := l.places[e]
	if !known {
		at = len(l.entries)
		l.places[e] = at
		l.entries = append(l.entries, e)
		l.values = append(l.values, value)
	}
	return extent{value: value, ledger: l, entry: at}
}

// read returns a number of the exact trace. Equal ones share an entry, and so must be equal
// in any other trace too.
func (l *ledger) read(value int) extent { return l.note(entry{op: given, a: value}, value) }

func (l *ledger) readAll(values []int) []extent {
	extents := make([]extent, len(values))
	for i, value := range values {
		extents[i] = l.read(value)
	}
	return extents
}

func (l *ledger) entryOf(e extent) int {
	if e.ledger == nil {
		e = l.note(entry{op: constant, a: e.value}, e.value)
	}
	return e.entry
}

func combine(op operation, a, b extent) extent {
	value := op.of(a.value, b.value)
	l := a.ledger
	if l == nil {
		l = b.ledger
	}
	if l == nil {
		return fixed(value)
	}
	return l.note(entry{op, l.entryOf(a), l.entryOf(b)}, value)
}

// complete computes another trace's values, of which the given ones are in place. It reports
// whether every question has the answer that it had in the walk.
func (l *ledger) complete(values []int) bool {
	for i, e := range l.entries {
		switch e.op {
		case given:
		case constant:
			values[i] = e.a
		default:
			values[i] = e.op.of(values[e.a], values[e.b])
		}
		if e.op >= askEqual && values[i] != l.values[i] {
			return false
		}
	}
	return true
}
