#include "base/file.h"

#include "base/text.h"
#include "base/thread.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 16 * 1024 };

/* The room grows with the file, which may be a pipe. The caller frees *bytes. */
static tutti_status read_at_most(int fd, size_t most_bytes, char **bytes, size_t *length)
{
    for (size_t capacity = 0; !*bytes || *length < most_bytes;) {
        if (*length == capacity) {
            capacity = capacity ? 4 * capacity : FIRST_READ_BYTES;
            capacity = capacity < most_bytes ? capacity : most_bytes;
            char *larger = realloc(*bytes, capacity);
            if (!larger)
                return TUTTI_OUT_OF_MEMORY();
            *bytes = larger;
        }
        const ssize_t got = read(fd, *bytes + *length, capacity - *length);
        if (got == 0 || (got < 0 && errno != EINTR))
            return got == 0 ? TUTTI_OK : TUTTI_ERR_CONFIG;
        *length += got > 0 ? (size_t)got : 0;
    }
    return TUTTI_OK;
}

static size_t utf16_to_utf8(const unsigned char *bytes, size_t length, char *out)
{
    const size_t high = bytes[0] == 0xff;
    size_t used = 0;
    uint32_t first_half = 0;
    for (size_t i = 2; i + 1 < length; i += 2) {
        const uint32_t unit = (uint32_t)bytes[i + high] << 8 | bytes[i + 1 - high];
        if ((unit & 0xfc00) == 0xd800)
            first_half = unit & 0x3ff;
        else if ((unit & 0xfc00) == 0xdc00)
            used += tutti_encode_utf8(0x10000 + (first_half << 10 | (unit & 0x3ff)), out + used);
        else
            used += tutti_encode_utf8(unit, out + used);
    }
    return used;
}

static tutti_status decode_text(const char *path, const char *bytes, size_t length, char **text)
{
    char *out = malloc(2 * length + 1);
    if (!out)
        return TUTTI_OUT_OF_MEMORY();
    if (length >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2))) {
        length = utf16_to_utf8((const unsigned char *)bytes, length, out);
    } else {
        const size_t mark = length >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
        length -= mark;
        memcpy(out, bytes + mark, length);
    }
    out[length] = '\0';
    if (strlen(out) != length) {
        free(out);
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "'%s' is not a text file", path);
    }
    *text = out;
    return TUTTI_OK;
}

tutti_status tutti_read_text_file(const char *path, size_t most_bytes, char **text)
{
    char *bytes = NULL;
    size_t length = 0;
    *text = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    tutti_status status =
        fd < 0 ? TUTTI_ERR_CONFIG : read_at_most(fd, most_bytes + 1, &bytes, &length);
    tutti_close(&fd);
    if (status == TUTTI_ERR_CONFIG)
        tutti_set_system_error("cannot read '%s'", path);
    if (status == TUTTI_OK && length > most_bytes)
        status = TUTTI_FAIL(TUTTI_ERR_CONFIG, "'%s' is larger than the limit of %zu KiB", path,
                            most_bytes / 1024);
    if (status == TUTTI_OK)
        status = decode_text(path, bytes, length, text);
    if (bytes)
        explicit_bzero(bytes, length); /* it may be a private key */
    free(bytes);
    return status;
}
