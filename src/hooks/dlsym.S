/*
 * dlsym looks at its return address to resolve RTLD_NEXT and RTLD_DEFAULT, so whatever we forward
 * must get there by a jump. C cannot promise one.
 */
#if defined(__x86_64__)
#define VERSIONED_DLSYM dlsym@GLIBC_2.2.5
#elif defined(__aarch64__)
#define VERSIONED_DLSYM dlsym@GLIBC_2.17
#else
#error "gpucap runs on x86-64 and aarch64"
#endif

    .text
    .globl dlsym, gpucap_versioned_dlsym
    .type dlsym, %function
    .type gpucap_versioned_dlsym, %function
    .hidden lookup_route
    .p2align 4
gpucap_versioned_dlsym:
    nop /* at one address, the linker would take the two for one symbol */
dlsym:
    .cfi_startproc
#if defined(__x86_64__)
    endbr64
    push %rdi
    .cfi_adjust_cfa_offset 8
    push %rsi
    .cfi_adjust_cfa_offset 8
    push %rsi /* aligns the stack */
    .cfi_adjust_cfa_offset 8
    call lookup_route
    pop %rsi
    .cfi_adjust_cfa_offset -8
    pop %rsi
    .cfi_adjust_cfa_offset -8
    pop %rdi
    .cfi_adjust_cfa_offset -8
    jmp *%rax
#else
    stp x29, x30, [sp, -32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x30, 8
    stp x0, x1, [sp, 16]
    bl lookup_route
    mov x16, x0
    ldp x0, x1, [sp, 16]
    ldp x29, x30, [sp], 32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x30
    br x16
#endif
    .cfi_endproc
    .size dlsym, . - dlsym
    .symver gpucap_versioned_dlsym, VERSIONED_DLSYM, remove

    .section .note.GNU-stack, "", %progbits
