#include "textflag.h"

// The kernel passes the siginfo in R1, which is where write takes its buffer.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD ·receiverPipe(SB), R0
	MOVD $32, R2 // the size of Info
	MOVD $64, R8 // write
	SVC
	RET

// A positive si_code means that the kernel raised the signal for this thread's own fault.
TEXT faultHandler<>(SB), NOSPLIT|NOFRAME, $0
	MOVW 8(R1), R3
	CMP  $0, R3
	BGT  fault
	B    handler<>(SB)

fault:
	MOVD ·runtimeHandler(SB), R3
	B    (R3)

TEXT restorer<>(SB), NOSPLIT|NOFRAME, $0
	MOVD $139, R8 // rt_sigreturn
	SVC
	UNDEF

// func getEntryPoints() (handler, faultHandler, restorer uintptr)
TEXT ·getEntryPoints(SB), NOSPLIT, $0-24
	MOVD $handler<>(SB), R0
	MOVD R0, handler+0(FP)
	MOVD $faultHandler<>(SB), R0
	MOVD R0, faultHandler+8(FP)
	MOVD $restorer<>(SB), R0
	MOVD R0, restorer+16(FP)
	RET
