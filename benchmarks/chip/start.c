/* Prints the self-test's count of wrong steps, and the bytes of stack that it used. QEMU loads the data. */
#include <stdint.h>

#include "controller.h"

#define PAINT 0xC0FFEE11u
enum { WRITE_TEXT = 0x04, EXIT = 0x18, EXITED_NORMALLY = 0x20026 };

extern uint32_t stack_bottom[], stack_top[];

static void semihost(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(uint32_t value) {
    char text[] = "00000000\n";
    for (int digit = 7; digit >= 0; --digit, value >>= 4) text[digit] = "0123456789abcdef"[value & 15];
    semihost(WRITE_TEXT, text);
}

void start(void) {
    volatile uint32_t *word;
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* turns the floating-point unit on */
    __asm__ volatile("dsb; isb");
    for (word = stack_bottom; word < stack_top - 32; ++word) *word = PAINT;
    print((uint32_t)controller_self_test());
    for (word = stack_bottom; *word == PAINT; ++word) {}
    print(4 * (uint32_t)(stack_top - word));
    semihost(EXIT, (const void *)EXITED_NORMALLY);
}

__attribute__((section(".vectors"), used)) static const void *const vectors[] = {stack_top, (void *)start};
