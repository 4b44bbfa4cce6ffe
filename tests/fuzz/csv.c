/* A file, through the examples' CSV reader and the reader of config files. */
#include "fuzz.h"

#include "base/file.h"
#include "base/text.h"
#include "examples/csv.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes)
{
    const int fd = memfd_create("input", 0);
    fuzz_require(write(fd, data, nbytes) == (ssize_t)nbytes);
    csv_table table;
    const bool sound = csv_read("/proc/self/fd/{rank}", fd, &table);
    fuzz_require(sound ? table.columns > 0 : *table.error);
    for (size_t i = 0; sound && i < table.rows * table.columns; i++)
        fuzz_require(isfinite(table.values[i]));
    csv_free(&table);

    char *text;
    if (tutti_read_text_file(tutti_make_phrase("/proc/self/fd/%d", fd).text, 1024, &text) ==
        TUTTI_OK)
        free(text);
    close(fd);
    return 0;
}
