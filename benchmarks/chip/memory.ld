/* QEMU's mps2-an386 board. */
MEMORY { FLASH : ORIGIN = 0, LENGTH = 4M  RAM : ORIGIN = 0x20000000, LENGTH = 256K }
ENTRY(start)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .data : { *(.data*) } > RAM
    .bss : { *(.bss*) . = ALIGN(4); } > RAM
    stack_bottom = .;
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
