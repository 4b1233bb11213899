/* Keeps mapped files from taking the resident memory past a limit.
 *
 * The system leaves a touched page resident until memory is short, and a single kernel call may
 * touch more than the limit. So a thread watches the process's resident size, and past the limit it
 * gives back every mapped page. Those that are still in use return at the price of a page fault. */
#pragma once

#include "base/error.h"

typedef struct rss_watch rss_watch;

/* `limit` is on top of what is resident now. Without /proc there is nothing to watch, and the
 * result is NULL. */
weft_error *rss_watch_start(size_t limit, rss_watch **started);
void rss_watch_stop(rss_watch *rss_watch);
