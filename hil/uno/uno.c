// An Arduino Uno with a three-axis CNC shield, emulated by libsimavr in real time.
//
//     uno IMAGE PORT
//
// IMAGE is an ELF file for the ATmega328P. PORT becomes a link to the board's serial port, which is a pseudo-terminal.
//
// Standard output tells what the pins do, whatever the firmware believes:
//     steps X Y Z    the count of step pulses on each axis, whenever it has changed
//     spindle 0|1    whether the spindle is driven, by PWM on D11 or by a relay on D12
//     restart        DTR has restarted the board
//
// Standard input takes one byte for each order: `p` presses the X limit switch, and `r` releases it. Each axis also
// closes its own switch 5 mm from where it started. The emulator ends when standard input does.

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum {
    CLOCK_HZ = 16000000,
    CYCLES_PER_BYTE = CLOCK_HZ / (115200 / 10),
    // The world outside the chip is looked at about once a millisecond.
    BYTES_PER_SLICE = 12,
    BOOT_LOADER_SECONDS = 1,
    // Time for a firmware to fill an empty EEPROM, before a host can restart it.
    FIRST_START_CYCLES = CLOCK_HZ / 4,
};

// The shield's wiring.
enum {
    AXES = 3,
    FIRST_STEP_BIT = 2,      // of port D
    FIRST_DIRECTION_BIT = 5, // of port D
    CONTROL_BITS = 6,        // of port C: reset, hold, start and probe are open, so high
    SPINDLE_BITS = 0x18,     // of port B: D11 and D12. The one that does not drive the spindle is an input
    SWITCH_AT_STEPS = 5 * 250,
};

// Of port B. Z's switch is on whichever of D11 and D12 does not drive the spindle, so both get its level.
static const uint8_t LIMIT_BITS[AXES] = {0x02, 0x04, SPINDLE_BITS};

// The addresses of the ATmega328P's registers.
enum { PINB = 0x23, DDRB = 0x24, PORTB = 0x25, PINC = 0x26, OCR1AH = 0x89, TCCR2A = 0xb0 };
enum { COM2A1 = 0x80 }; // of TCCR2A: PWM is connected to D11

struct axis {
    long steps;
    bool is_reversed;
};

static avr_t *chip;
static struct axis axes[AXES];
static bool is_switch_pressed;

static struct {
    int fd;
    bool is_open;
    bool is_dtr_up;
    bool is_uart_full;
} port;

static avr_irq_t *pin(char name, int bit) {
    return avr_io_getirq(chip, AVR_IOCTL_IOPORT_GETIRQ(name), bit);
}

static avr_irq_t *uart(int signal) {
    return avr_io_getirq(chip, AVR_IOCTL_UART_GETIRQ('0'), signal);
}

// The machine

// Gives each limit input its level. A closed switch pulls it low.
static void drive_limit_pins(void) {
    uint8_t inputs = 0, high = 0;
    for (int i = 0; i < AXES; i++) {
        bool is_closed = axes[i].steps >= SWITCH_AT_STEPS || (i == 0 && is_switch_pressed);
        inputs |= LIMIT_BITS[i];
        high |= is_closed ? 0 : LIMIT_BITS[i];
    }
    inputs &= ~chip->data[DDRB];
    avr_ioport_external_t levels = {.name = 'B', .mask = inputs, .value = high};
    avr_ioctl(chip, AVR_IOCTL_IOPORT_SET_EXTERNAL('B'), &levels);
    for (int bit = 0; bit < 8; bit++) {
        if ((inputs & (chip->data[PINB] ^ high)) >> bit & 1) {
            avr_raise_irq(pin('B', bit), high >> bit & 1);
        }
    }
}

static void on_step_pin(avr_irq_t *irq, uint32_t level, void *context) {
    struct axis *axis = context;
    if (level && !irq->value) {
        axis->steps += axis->is_reversed ? -1 : 1;
    }
}

static void on_direction_pin(avr_irq_t *irq, uint32_t level, void *context) {
    struct axis *axis = context;
    axis->is_reversed = level;
}

static void report_changes(void) {
    static long reported_steps[AXES];
    static bool was_spinning;

    long steps[AXES] = {axes[0].steps, axes[1].steps, axes[2].steps};
    if (memcmp(steps, reported_steps, sizeof steps) != 0) {
        memcpy(reported_steps, steps, sizeof steps);
        printf("steps %ld %ld %ld\n", steps[0], steps[1], steps[2]);
    }
    bool is_spinning = (chip->data[PORTB] & chip->data[DDRB] & SPINDLE_BITS) || (chip->data[TCCR2A] & COM2A1);
    if (is_spinning != was_spinning) {
        was_spinning = is_spinning;
        printf("spindle %d\n", is_spinning);
    }
}

// Returns false once standard input has ended.
static bool take_order(void) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    char order;
    if (poll(&input, 1, 0) < 1) {
        return true;
    }
    if (read(STDIN_FILENO, &order, 1) != 1) {
        return false;
    }
    if (order == 'p' || order == 'r') {
        is_switch_pressed = order == 'p';
    }
    return true;
}

// The chip

static void on_uart_byte(avr_irq_t *irq, uint32_t value, void *context) {
    uint8_t byte = value;
    // As on a wire, a byte that nobody takes is lost.
    if (port.is_open) {
        (void)!write(port.fd, &byte, 1);
    }
}

static void on_uart_flow(avr_irq_t *irq, uint32_t value, void *context) {
    port.is_uart_full = irq == uart(UART_IRQ_OUT_XOFF);
}

// Takes the place of simavr's own pacing, which `keep_pace` does.
static void never_sleep(avr_t *avr, avr_cycle_count_t cycles) {}

// Sets what a reset leaves wrong in simavr.
static void after_reset(void) {
    uint32_t no_console_echo = 0;
    avr_ioctl(chip, AVR_IOCTL_UART_SET_FLAGS('0'), &no_console_echo);
    port.is_uart_full = false;
    // Two step pins are also INT0 and INT1, which simavr would poll at every cycle while they are low.
    avr_extint_set_strict_lvl_trig(chip, 0, false);
    avr_extint_set_strict_lvl_trig(chip, 1, false);
    for (int bit = 0; bit < CONTROL_BITS; bit++) {
        avr_raise_irq(pin('C', bit), 1);
    }
    chip->data[PINC] = (1 << CONTROL_BITS) - 1;
    chip->data[PINB] = LIMIT_BITS[0] | LIMIT_BITS[1] | LIMIT_BITS[2];
    // The real chip runs a timer whose compare value is 0. simavr does not, and the first step would never come.
    chip->data[OCR1AH] = 2;
}

static void load(const char *image) {
    elf_firmware_t firmware = {0};
    if (elf_read_firmware(image, &firmware) != 0 || firmware.flashsize == 0) {
        errx(EXIT_FAILURE, "%s is not an ELF image for an AVR", image);
    }
    firmware.frequency = CLOCK_HZ;
    chip = avr_make_mcu_by_name("atmega328p");
    avr_init(chip);
    avr_load_firmware(chip, &firmware);
    chip->sleep = never_sleep;

    avr_irq_register_notify(uart(UART_IRQ_OUTPUT), on_uart_byte, NULL);
    avr_irq_register_notify(uart(UART_IRQ_OUT_XON), on_uart_flow, NULL);
    avr_irq_register_notify(uart(UART_IRQ_OUT_XOFF), on_uart_flow, NULL);
    for (int i = 0; i < AXES; i++) {
        avr_irq_register_notify(pin('D', FIRST_STEP_BIT + i), on_step_pin, &axes[i]);
        avr_irq_register_notify(pin('D', FIRST_DIRECTION_BIT + i), on_direction_pin, &axes[i]);
    }
    after_reset();
}

static void run_for(avr_cycle_count_t cycles) {
    for (avr_cycle_count_t end = chip->cycle + cycles; chip->cycle < end;) {
        int state = avr_run(chip);
        if (state == cpu_Done || state == cpu_Crashed) {
            errx(EXIT_FAILURE, "the firmware has crashed");
        }
    }
}

static void run_slice(void) {
    uint8_t input[BYTES_PER_SLICE];
    ssize_t length = port.is_uart_full ? 0 : read(port.fd, input, sizeof input);
    for (int i = 0; i < BYTES_PER_SLICE; i++) {
        if (i < length) {
            avr_raise_irq(uart(UART_IRQ_INPUT), input[i]);
        }
        run_for(CYCLES_PER_BYTE);
    }
}

// Sleeps while the chip is ahead of the clock. Time that a busy machine lost is made up only a little.
static void keep_pace(void) {
    static const double SLICE_SECONDS = (double)BYTES_PER_SLICE * CYCLES_PER_BYTE / CLOCK_HZ, MAX_LAG_SECONDS = 0.02;
    static double due;

    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = clock.tv_sec + clock.tv_nsec / 1e9;
    due += SLICE_SECONDS;
    if (due > now) {
        usleep((due - now) * 1e6);
    } else if (due < now - MAX_LAG_SECONDS) {
        due = now - MAX_LAG_SECONDS;
    }
}

// The port

static void create_port(const char *link) {
    struct termios settings;
    port.fd = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (port.fd < 0 || unlockpt(port.fd) != 0 || tcgetattr(port.fd, &settings) != 0) {
        err(EXIT_FAILURE, "cannot make a pseudo-terminal");
    }
    cfmakeraw(&settings);
    settings.c_cflag |= HUPCL; // as a USB serial port starts
    tcsetattr(port.fd, TCSANOW, &settings);
    // A pseudo-terminal reports that it is closed only after it has been open.
    close(open(ptsname(port.fd), O_RDWR | O_NOCTTY));
    if (symlink(ptsname(port.fd), link) != 0) {
        err(EXIT_FAILURE, "cannot create %s", link);
    }
}

// The boot loader runs first, and takes whatever is sent to it.
static void restart(void) {
    uint8_t lost[256];
    avr_reset(chip);
    after_reset();
    puts("restart");
    report_changes();
    sleep(BOOT_LOADER_SECONDS);
    while (read(port.fd, lost, sizeof lost) > 0) {}
}

// Linux raises DTR when a port is opened, and lowers it at the last close if HUPCL is set. The rise resets an Uno.
static void follow_dtr(void) {
    struct pollfd state = {.fd = port.fd};
    struct termios settings;
    poll(&state, 1, 0);
    port.is_open = !(state.revents & POLLHUP);
    if (port.is_open && !port.is_dtr_up) {
        port.is_dtr_up = true;
        restart();
    } else if (!port.is_open && tcgetattr(port.fd, &settings) == 0 && (settings.c_cflag & HUPCL)) {
        port.is_dtr_up = false;
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        errx(EXIT_FAILURE, "usage: uno IMAGE PORT");
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    load(argv[1]);
    run_for(FIRST_START_CYCLES);
    create_port(argv[2]);
    while (take_order()) {
        follow_dtr();
        drive_limit_pins();
        run_slice();
        report_changes();
        keep_pace();
    }
    unlink(argv[2]);
    return EXIT_SUCCESS;
}
