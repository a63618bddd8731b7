/* Makes and removes files while signals rain on it. No call may fail, or be carried out twice. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t handled;

static void count(int signal) {
    (void)signal;
    handled++;
}

int main(void) {
    /* Without SA_RESTART, so that an interrupted call would show. */
    struct sigaction action = {.sa_handler = count};
    int wrong = 0;
    sigaction(SIGALRM, &action, NULL);
    for (int round = 0; round < 300; round++) {
        const struct itimerval soon = {.it_value = {.tv_usec = 50 + round * 37 % 4000}};
        setitimer(ITIMER_REAL, &soon, NULL);
        int file = open("made.txt", O_WRONLY | O_CREAT | O_EXCL, 0644);
        wrong += file < 0 || close(file) != 0;
        setitimer(ITIMER_REAL, &soon, NULL);
        wrong += mkdir("made", 0755) != 0;
        wrong += rename("made.txt", "made/moved.txt") != 0;
        wrong += unlink("made/moved.txt") != 0;
        wrong += rmdir("made") != 0;
    }
    printf("%d wrong%s\n", wrong, handled > 0 ? "" : ", but no signal came");
    return 0;
}
