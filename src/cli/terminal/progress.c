#include "src/cli/terminal/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "src/cli/terminal/text.h"
#include "src/cli/terminal/timing.h"

#define ERASE_LINE "\r\033[K"

static const double redraw_seconds = 0.2, shortest_gap = 1, longest_gap = 60;

progress progress_start(const char *unit, int64_t done, int64_t total)
{
    const char *terminal = getenv("TERM");
    return (progress){unit, done, total, seconds_now(),
                      .is_terminal =
                          isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"))};
}

static void append_duration(char **line, double seconds, const char *after)
{
    int64_t whole = (int64_t)fmin(ceil(seconds), 1e12);
    if (whole >= 3600)
        text_append(line, ", %" PRId64 "h%02" PRId64 "m%s", whole / 3600, whole / 60 % 60, after);
    else if (whole >= 60)
        text_append(line, ", %" PRId64 "m%02" PRId64 "s%s", whole / 60, whole % 60, after);
    else
        text_append(line, ", %" PRId64 "s%s", whole, after);
}

static char *describe(const progress *progress, int64_t done, double elapsed)
{
    double share = progress->total ? (double)done / (double)progress->total : 1;
    char *line = text_format("%" PRId64 "/%" PRId64 " %s (%.0f%%)", done, progress->total,
                             progress->unit, floor(100 * share));
    if (done <= progress->first || elapsed <= 0)
        return line;
    double rate = (double)(done - progress->first) / elapsed;
    text_append(&line, ", %.*f %s/s", rate < 1 ? 3 : rate < 100, rate, progress->unit);
    if (done < progress->total)
        append_duration(&line, (double)(progress->total - done) / rate, " left");
    else
        append_duration(&line, elapsed, " in all");
    return line;
}

/* Cuts the line to the terminal's width, since a line that wraps could not be erased. */
static void draw(progress *progress, const char *line)
{
    static const char name[] = "weft: ";
    struct winsize size = {0};
    (void)ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    int room = size.ws_col > sizeof name ? (int)(size.ws_col - sizeof name) : (int)strlen(line);
    (void)fprintf(stderr, ERASE_LINE "%s%.*s", name, room, line);
    progress->is_drawn = true;
}

void progress_update(progress *progress, int64_t done, const char *detail)
{
    double now = seconds_now(), elapsed = now - progress->start;
    bool is_last = done >= progress->total;
    if (now < progress->next_time && !is_last)
        return;
    double gap = fmin(fmax(elapsed, shortest_gap), longest_gap);
    progress->next_time = now + (progress->is_terminal ? redraw_seconds : gap);
    char *line = describe(progress, done, elapsed);
    if (detail)
        text_append(&line, ", %s", detail);
    if (progress->is_terminal && !is_last) {
        draw(progress, line);
    } else {
        progress_clear(progress);
        note("%s", line);
    }
    free(line);
}

void progress_clear(progress *progress)
{
    if (progress->is_drawn)
        (void)fputs(ERASE_LINE, stderr);
    progress->is_drawn = false;
}
