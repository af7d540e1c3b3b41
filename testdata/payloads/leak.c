// leak KIND WORKERS MIB FILE [CLEANUP_MIB]
//
// Leaks as fast as it can, up to MIB in total. On SIGTERM it allocates CLEANUP_MIB (2), uses
// 50 ms of CPU, sleeps 200 ms, writes FILE and exits, while the leak continues.
// KIND is one of:
//
//   threads    small pages, in WORKERS threads, from the first instruction
//   late       the same, after sleeping 0.7 s
//   huge       transparent huge pages, after sleeping 0.7 s
//   tmpfs      writes to a file in /dev/shm
//   processes  small pages, in WORKERS processes that ignore SIGTERM
//   idle       small pages in one thread, beside WORKERS idle threads
//   pipes      data in pipes that nobody reads
//   sockets    data in Unix sockets that nobody reads
//   requests   a detached thread for each request, which leaks 256 KiB
//   forks      a process for each request, which keeps 1 MiB and ignores SIGTERM
//   populate   one mmap with MAP_POPULATE
//   paced      small pages, at 100 MiB a second
//   stops      small pages, in the one thread that then cleans up
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20, PAGE = 4096, HUGE_PAGE = 2 * MIB, REQUEST_BYTES = MIB / 4, LIFETIME_SECONDS = 300 };

static const char *kind;
static size_t bytes_per_worker, cleanup_bytes = 2 * MIB;
static volatile sig_atomic_t stopped;

static int is_kind(const char *name) { return strcmp(kind, name) == 0; }

static volatile char *map_memory(size_t size) {
	void *p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (p == MAP_FAILED) exit(2);
	return p;
}

static void touch_memory(size_t size) {
	volatile char *p = map_memory(size);
	for (size_t offset = 0; offset < size; offset += PAGE) p[offset] = 1;
}

static void *sleep_until_exit(void *unused) {
	sleep(LIFETIME_SECONDS);
	return unused;
}

// fork_worker starts a process that is killed when its parent exits.
static pid_t fork_worker(void) {
	pid_t parent = getpid(), child = fork();
	if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)) _exit(0);
	return child;
}

static void *handle_request(void *unused) {
	touch_memory(REQUEST_BYTES);
	return unused;
}

// fill_buffers returns the bytes that a new pipe or socket pair has accepted.
static size_t fill_buffers(void) {
	static char block[32 << 10];
	int ends[2];
	if (is_kind("pipes") ? pipe2(ends, O_NONBLOCK) : socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)) exit(2);
	if (is_kind("pipes")) fcntl(ends[1], F_SETPIPE_SZ, 8 * sizeof block); // fewer descriptors fill a large limit
	size_t total = 0;
	for (ssize_t count; (count = write(ends[1], block, sizeof block)) > 0;) total += count;
	return total;
}

// leak_once returns the bytes that one step of the leak has allocated, or 0 for a kind without steps.
static size_t leak_once(void) {
	pthread_t thread;
	if (is_kind("pipes") || is_kind("sockets")) return fill_buffers();
	if (is_kind("requests")) {
		if (pthread_create(&thread, NULL, handle_request, NULL) == 0) pthread_detach(thread);
		return REQUEST_BYTES;
	}
	if (is_kind("forks")) {
		if (fork_worker() != 0) return MIB;
		touch_memory(MIB);
		sleep_until_exit(NULL);
		_exit(0);
	}
	if (is_kind("paced")) {
		touch_memory(MIB);
		usleep(10 * 1000);
		return MIB;
	}
	if (is_kind("populate")) {
		mmap(NULL, bytes_per_worker, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		return bytes_per_worker;
	}
	return 0;
}

static void *leak(void *unused) {
	for (size_t total = 0, step; (step = leak_once()) > 0;)
		if ((total += step) >= bytes_per_worker) return sleep_until_exit(unused);
	if (is_kind("tmpfs")) {
		static char block[64 << 10];
		int fd = open("/dev/shm", O_TMPFILE | O_WRONLY, 0600);
		for (size_t offset = 0; offset < bytes_per_worker; offset += sizeof block)
			if (write(fd, block, sizeof block) < 0) exit(2);
		return unused;
	}
	volatile char *p = map_memory(bytes_per_worker + HUGE_PAGE);
	p += HUGE_PAGE - (uintptr_t)p % HUGE_PAGE;
	madvise((void *)p, bytes_per_worker, is_kind("huge") ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	for (size_t offset = 0; offset < bytes_per_worker && !stopped; offset += PAGE) p[offset] = 1;
	return unused;
}

static double read_cpu_seconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static int clean_up(const char *file) {
	touch_memory(cleanup_bytes);
	for (double start = read_cpu_seconds(); read_cpu_seconds() - start < 0.05;) continue;
	usleep(200 * 1000);
	return write(open(file, O_WRONLY | O_CREAT, 0644), "cleaned up\n", 11) < 0;
}

static void handle_sigterm(int signal) { stopped = signal; }

int main(int argc, char **argv) {
	if (argc != 5 && argc != 6) return 2;
	if (argc == 6) cleanup_bytes = (size_t)atoi(argv[5]) * MIB;
	struct rlimit descriptors;
	getrlimit(RLIMIT_NOFILE, &descriptors);
	descriptors.rlim_cur = descriptors.rlim_max;
	setrlimit(RLIMIT_NOFILE, &descriptors);
	alarm(LIFETIME_SECONDS);
	kind = argv[1];
	int worker_count = atoi(argv[2]);
	bytes_per_worker = (size_t)atoi(argv[3]) * MIB / worker_count;

	if (is_kind("stops")) {
		signal(SIGTERM, handle_sigterm);
		leak(NULL);
		while (!stopped) usleep(1000);
		return clean_up(argv[4]);
	}
	sigset_t term;
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	sigprocmask(SIG_BLOCK, &term, NULL);
	if (is_kind("idle")) {
		pthread_t thread;
		for (int i = 0; i < worker_count; i++) pthread_create(&thread, NULL, sleep_until_exit, NULL);
		bytes_per_worker *= worker_count;
		worker_count = 1;
	}
	if (is_kind("late") || is_kind("huge")) usleep(700 * 1000);
	for (int i = 0; i < worker_count; i++) {
		pthread_t thread;
		if (!is_kind("processes")) {
			pthread_create(&thread, NULL, leak, NULL);
		} else if (fork_worker() == 0) {
			leak(NULL);
			sleep(LIFETIME_SECONDS);
			_exit(0);
		}
	}
	int received;
	sigwait(&term, &received);
	return clean_up(argv[4]);
}
