/* Mapped files, and files that appear whole or not at all. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files/draft.h"
#include "base/files/file.h"
#include "tests/support/harness.h"

static void begin(file_draft *draft, const char *name, const char *text)
{
    ASSERT_OK(file_draft_open(draft, test_path(name)));
    ASSERT_OK(file_draft_write(draft, text, strlen(text)));
}

static void put(const char *name, const char *text)
{
    file_draft draft;
    begin(&draft, name, text);
    ASSERT_OK(file_drafts_commit(&draft, 1));
    file_draft_free(&draft);
}

static bool holds(const char *name, const char *text)
{
    file_view view;
    ASSERT_OK(file_map(test_path(name), &view));
    bool same = view.bytes && view.size == strlen(text) && !memcmp(view.bytes, text, view.size);
    file_unmap(&view);
    return same;
}

TEST(file, maps_what_was_written)
{
    put("full", "contents");
    put("empty", "");
    CU_ASSERT(holds("full", "contents"));
    CU_ASSERT(holds("empty", ""));
    CU_ASSERT_EQUAL(test_file_count(), 2);
}

TEST(file, says_why_it_cannot_read)
{
    file_view view;
    ASSERT_FAILS(file_map(test_path("absent"), &view), "absent: cannot open: No such file");
    ASSERT_FAILS(file_map(test_folder(), &view), "cannot read: Is a directory");
    CU_ASSERT_PTR_NULL(view.bytes);
}

TEST(file, reads_a_pipe)
{
    int ends[2];
    CU_ASSERT_FATAL(pipe(ends) == 0);
    CU_ASSERT_EQUAL(write(ends[1], "piped", 5), 5);
    (void)close(ends[1]);
    char path[32];
    (void)snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    file_view view;
    ASSERT_OK(file_map(path, &view));
    CU_ASSERT(!view.mapped && view.size == 5 && !memcmp(view.bytes, "piped", 5));
    file_unmap(&view);
    (void)close(ends[0]);
}

TEST(file, keeps_the_old_contents_until_committed)
{
    put("a", "old");
    file_draft draft;
    begin(&draft, "a", "new");
    CU_ASSERT(holds("a", "old"));
    file_draft_free(&draft);
    CU_ASSERT(holds("a", "old"));
    CU_ASSERT_EQUAL(test_file_count(), 1);
    put("a", "new");
    CU_ASSERT(holds("a", "new"));
}

static void fail_to_commit_a_and_b(void)
{
    file_draft drafts[2];
    begin(&drafts[0], "a", "first");
    begin(&drafts[1], "b", "second");
    CU_ASSERT_FATAL(mkdir(test_path("b"), 0700) == 0);
    ASSERT_FAILS(file_drafts_commit(drafts, 2), "b: cannot write: Is a directory");
    file_draft_free(&drafts[0]);
    file_draft_free(&drafts[1]);
}

TEST(file, commits_all_or_none)
{
    fail_to_commit_a_and_b();
    CU_ASSERT_EQUAL(test_file_count(), 1);
}

TEST(file, a_failed_commit_puts_the_old_files_back)
{
    put("a", "old");
    fail_to_commit_a_and_b();
    CU_ASSERT(holds("a", "old"));
    CU_ASSERT_EQUAL(test_file_count(), 2);
}

TEST(file, a_draft_is_as_private_as_the_file_that_it_replaces)
{
    put("a", "old");
    CU_ASSERT_FATAL(chmod(test_path("a"), 0600) == 0);
    file_draft draft;
    begin(&draft, "a", "new");
    struct stat status = {0};
    CU_ASSERT_EQUAL(stat(draft.temporary, &status), 0);
    CU_ASSERT_EQUAL(status.st_mode & 0777, 0600);
    file_draft_free(&draft);
}

TEST(file, takes_the_longest_name_and_refuses_a_longer_one)
{
    char name[NAME_MAX + 2] = {0};
    memset(name, 'n', NAME_MAX);
    put(name, "long");
    CU_ASSERT(holds(name, "long"));
    name[NAME_MAX] = 'n';
    file_draft draft;
    ASSERT_FAILS(file_draft_open(&draft, test_path(name)), "too long");
    file_draft_free(&draft);
}

TEST(file, writes_through_a_link)
{
    put("target", "old");
    CU_ASSERT_FATAL(symlink("target", test_path("link")) == 0);
    put("link", "new");
    CU_ASSERT(holds("target", "new"));
    char text[8];
    CU_ASSERT_EQUAL(readlink(test_path("link"), text, sizeof text), strlen("target"));
}

TEST(file, writes_through_a_pipe)
{
    CU_ASSERT_FATAL(mkfifo(test_path("pipe"), 0600) == 0);
    int reader = open(test_path("pipe"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    CU_ASSERT_FATAL(reader >= 0);
    put("pipe", "through");
    char text[16] = {0};
    CU_ASSERT_EQUAL(read(reader, text, sizeof text - 1), 7);
    CU_ASSERT_STRING_EQUAL(text, "through");
    (void)close(reader);
}

TEST_ALONE(file, follows_the_umask)
{
    umask(027);
    put("a", "");
    struct stat status = {0};
    CU_ASSERT_EQUAL(stat(test_path("a"), &status), 0);
    CU_ASSERT_EQUAL(status.st_mode & 0777, 0640);
}

TEST_ALONE(file, leaves_nothing_when_there_is_no_room)
{
    struct rlimit limit;
    CU_ASSERT_FATAL(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    file_draft draft;
    begin(&draft, "a", "fits");
    CU_ASSERT_FATAL(setrlimit(RLIMIT_FSIZE, &(struct rlimit){6, limit.rlim_max}) == 0);
    weft_error *error = file_draft_write(&draft, "does not", 8);
    CU_ASSERT_EQUAL(setrlimit(RLIMIT_FSIZE, &limit), 0);
    ASSERT_FAILS(error, "a: cannot write: File too large");
    file_draft_free(&draft);
    CU_ASSERT_EQUAL(test_file_count(), 0);
}
