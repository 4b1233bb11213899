/* Keeps mapped files from taking the resident memory past a limit.
 *
 * The system leaves a touched page resident until memory is short, and a single kernel call may
 * touch more than the limit. So a thread watches the process's resident size, and past the limit it
 * gives back every mapped page. Those that are still in use return at the price of a page fault. */
#pragma once

#include "base/error.h"

typedef struct rss_watch rss_watch;

/* `limit` is in addition to what is resident now. Gives NULL on a system without /proc. */
weft_error *rss_watch_start(size_t limit, rss_watch **started);
void rss_watch_stop(rss_watch *watch);
