/* Preloaded, this hides AVX-512 from every library in a process, and AVX-VNNI too unless KEEP_VNNI
 * is defined. Linux makes CPUID trap, and the handler answers for it. It needs x86-64, and the flag
 * `cpuid_fault` in /proc/cpuinfo. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* Bits of leaf 7.0 for AVX-512 and AMX, and of leaf 7.1 for their later parts and AVX10. */
#define WIDE_B 0xdc230000u
#define WIDE_C 0x00005842u
#define WIDE_D 0x03c0010cu
#define LATER_A 0x00200020u
#define LATER_D 0x00080100u
#define AVX_VNNI 0x10u

static int allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2)) {
        signal(number, SIG_DFL); /* a real fault, which now recurs */
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0)
        b &= ~WIDE_B, c &= ~WIDE_C, d &= ~WIDE_D;
    if (leaf == 7 && part == 1) {
        a &= ~LATER_A, d &= ~LATER_D;
#ifndef KEEP_VNNI
        a &= ~AVX_VNNI;
#endif
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void hide(void)
{
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0))
        abort();
}
