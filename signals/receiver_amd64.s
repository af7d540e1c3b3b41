#include "textflag.h"

// The kernel passes the siginfo in SI, which is where write takes its buffer.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ ·receiverPipe(SB), DI
	MOVQ $32, DX // the size of Info
	MOVQ $1, AX  // write
	SYSCALL
	RET

// A positive si_code means that the kernel raised the signal for this thread's own fault.
TEXT faultHandler<>(SB), NOSPLIT|NOFRAME, $0
	CMPL 8(SI), $0
	JGT  fault
	JMP  handler<>(SB)

fault:
	MOVQ ·runtimeHandler(SB), AX
	JMP  AX

TEXT restorer<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ $15, AX // rt_sigreturn
	SYSCALL
	INT  $3

// func getEntryPoints() (handler, faultHandler, restorer uintptr)
TEXT ·getEntryPoints(SB), NOSPLIT, $0-24
	LEAQ handler<>(SB), AX
	MOVQ AX, handler+0(FP)
	LEAQ faultHandler<>(SB), AX
	MOVQ AX, faultHandler+8(FP)
	LEAQ restorer<>(SB), AX
	MOVQ AX, restorer+16(FP)
	RET
