#include "textflag.h"

// func relax()
TEXT ·relax(SB), NOSPLIT, $0-0
	// YIELD does nothing on a core that runs one thread.
	ISB $15
	RET
