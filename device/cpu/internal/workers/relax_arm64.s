#include "textflag.h"

// YIELD does nothing on most Arm cores, whereas a barrier takes a moment.
TEXT ·relax(SB), NOSPLIT, $0-0
	ISB $15
	RET
