// Runs AArch64 kernels under qemu on the memory of the process that started it. aarch64.py has the other side.
//
// A page that a kernel touches is fetched, and mapped at the address that it has there. When the kernel returns, each
// is sent back with the bytes that it came with, so that only what the kernel changed is written.
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, MOST_PAGES = 1 << 20 };
enum { DONE, FETCH, CHANGED };

static struct { char *start, *before; } pages[MOST_PAGES];
static int fetched;

static void say(uint64_t kind, void *address) {
    uint64_t words[] = {kind, (uint64_t)address};
    fwrite(words, sizeof words, 1, stdout);
}

static void fetch(int signal, siginfo_t *fault, void *context) {
    char *start = (char *)((uint64_t)fault->si_addr & -PAGE);
    if (fetched == MOST_PAGES || mmap(start, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != start)
        abort();
    say(FETCH, start);
    fflush(stdout);
    if (!fread(start, PAGE, 1, stdin)) exit(1);
    pages[fetched].start = start;
    pages[fetched++].before = memcpy(malloc(PAGE), start, PAGE);
}

static void send_back(void) {
    for (; fetched; fetched--) {
        char *start = pages[fetched - 1].start, *before = pages[fetched - 1].before;
        if (memcmp(start, before, PAGE)) {
            say(CHANGED, start);
            fwrite(before, PAGE, 1, stdout);
            fwrite(start, PAGE, 1, stdout);
        }
        munmap(start, PAGE);
        free(before);
    }
}

// A request is a kernel and its argument, or 0 and the length of the name of a library to load.
int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = fetch, .sa_flags = SA_SIGINFO}, NULL);
    for (uint64_t request[2]; fread(request, sizeof request, 1, stdin); fflush(stdout)) {
        if (request[0]) {
            ((void (*)(uint64_t))request[0])(request[1]);
            send_back();
            say(DONE, NULL);
        } else {
            char name[PAGE] = {0};
            if (!fread(name, request[1], 1, stdin)) return 1;
            void *library = dlopen(name, RTLD_NOW);
            if (!library) return fprintf(stderr, "%s\n", dlerror());
            say(DONE, dlsym(library, "kernel"));
        }
    }
}
