#include "csv.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_RECORDS = 64 };

typedef struct {
    csv_table *table;
    bool keeps_gaps;
    char path[CSV_PATH_BYTES];
    char *text;
    char separator;

    const char *at;
    size_t line; /* of `at` */

    char *fields; /* of the last record, one string after another */
    size_t count, filled, record_line;

    size_t point_line, comma_line; /* where each decimal mark was first seen, or 0 */
    bool comma_is_proven;          /* it stood where it cannot separate thousands */
} reader;

static bool fail(reader *in, size_t line, const char *format, ...)
{
    char cause[400];
    char place[32] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (line > 0)
        snprintf(place, sizeof place, ":%zu", line);
    snprintf(in->table->error, sizeof in->table->error, "%.500s%s: %s", in->path, place, cause);
    return false;
}

/* ---- From the file to UTF-8 text ---- */

bool csv_path(const char *pattern, int rank, char path[CSV_PATH_BYTES])
{
    size_t length = 0;
    while (*pattern && length + 16 < CSV_PATH_BYTES) {
        if (!strncmp(pattern, "{rank}", 6)) {
            length += (size_t)snprintf(path + length, 16, "%d", rank);
            pattern += 6;
        } else {
            path[length++] = *pattern++;
        }
    }
    path[length] = '\0';
    return !*pattern;
}

static size_t utf16_to_utf8(const unsigned char *bytes, size_t nbytes, char *out)
{
    const size_t high = bytes[0] == 0xff; /* which byte of a pair is the high one */
    size_t length = 0;
    for (size_t i = 2; i + 1 < nbytes; i += 2) {
        unsigned code = (unsigned)bytes[i + high] << 8 | bytes[i + 1 - high];
        if (code >> 10 == 0x36 && i + 3 < nbytes) {
            i += 2;
            code = 0x10000 +
                   ((code & 0x3ff) << 10 | (bytes[i + high] & 3U) << 8 | bytes[i + 1 - high]);
        }
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        out[length++] = (char)((more ? 0xff80U >> more : 0) | code >> 6 * more);
        while (more-- > 0)
            out[length++] = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    return length;
}

static bool load_bytes(reader *in, size_t *nbytes)
{
    FILE *file = fopen(in->path, "rb");
    bool sound = file != NULL;
    for (size_t capacity = 1 << 16; sound && !feof(file); capacity *= 2) {
        char *grown = realloc(in->text, capacity + 1);
        if (grown) {
            in->text = grown;
            *nbytes += fread(grown + *nbytes, 1, capacity - *nbytes, file);
        }
        sound = grown && !ferror(file);
    }
    const int error = errno;
    if (file)
        fclose(file);
    if (!sound || !in->text) {
        fail(in, 0, "%s", strerror(error));
        return false;
    }
    return true;
}

static bool load_text(reader *in)
{
    size_t nbytes = 0;
    if (!load_bytes(in, &nbytes))
        return false;
    in->fields = calloc(2 * nbytes + 2, 1);
    if (!in->fields)
        return fail(in, 0, "out of memory");
    if (nbytes >= 2 && (!memcmp(in->text, "\xff\xfe", 2) || !memcmp(in->text, "\xfe\xff", 2))) {
        char *converted = in->fields;
        nbytes = utf16_to_utf8((unsigned char *)in->text, nbytes, converted);
        free(in->text);
        in->text = converted;
        if (!(in->fields = malloc(nbytes + 2)))
            return fail(in, 0, "out of memory");
    }
    if (nbytes > 0 && in->text[nbytes - 1] == '\x1a') /* how DOS ended a file */
        nbytes--;
    in->text[nbytes] = '\0';
    in->at = in->text + (strncmp(in->text, "\xef\xbb\xbf", 3) ? 0 : 3);
    in->line = 1;
    return strlen(in->text) == nbytes || fail(in, 0, "this is not a text file; save it as CSV");
}

/* ---- From text to records ---- */

static bool at_line_end(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

static bool at_field_end(const reader *in)
{
    return !*in->at || *in->at == in->separator || at_line_end(in->at);
}

static void skip_blanks(reader *in)
{
    while (!at_field_end(in) && (strchr(" \t\r", *in->at) || !strncmp(in->at, "\xc2\xa0", 2)))
        in->at += *in->at == '\xc2' ? 2 : 1;
}

static bool read_quoted(reader *in, char **out)
{
    for (in->at++; *in->at != '"' || in->at[1] == '"'; in->at += *in->at == '"' ? 2 : 1) {
        if (!*in->at)
            return fail(in, in->record_line, "a quote is never closed");
        in->line += at_line_end(in->at);
        *(*out)++ = (char)(*in->at == '\r' || *in->at == '\n' ? ' ' : *in->at);
    }
    in->at++;
    return true;
}

/* Copies one field without its quotes, and without blanks at either end. */
static bool read_field(reader *in, char **out)
{
    char *start = *out;
    skip_blanks(in);
    if (*in->at == '"' && !read_quoted(in, out))
        return false;
    while (!at_field_end(in))
        *(*out)++ = *in->at++;
    while (*out > start &&
           (strchr(" \t\r", (*out)[-1]) || (*out > start + 1 && !memcmp(*out - 2, "\xc2\xa0", 2))))
        *out -= (*out)[-1] == '\xa0' ? 2 : 1;
    *(*out)++ = '\0';
    const size_t indent = strspn(start, " \t");
    *out -= indent;
    memmove(start, start + indent, (size_t)(*out - start));
    return true;
}

/* The next record that is not blank. At the end of the file, in->count is 0. */
static bool read_record(reader *in)
{
    for (in->filled = 0; in->filled == 0 && *in->at; in->line++) {
        char *out = in->fields;
        in->record_line = in->line;
        in->count = 0;
        do {
            const char *field = out;
            if (!read_field(in, &out))
                return false;
            in->count++;
            in->filled += *field != '\0';
        } while (*in->at && *in->at++ == in->separator);
    }
    if (in->filled == 0)
        in->count = 0;
    return true;
}

static const char *next_field(const char *field)
{
    return field + strlen(field) + 1;
}

static bool is_missing(const char *field)
{
    static const char *const marks[] = {"", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "null"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (!strcmp(field, marks[i]))
            return true;
    return false;
}

static bool is_number(const char *field)
{
    return strpbrk(field, "0123456789") && !field[strspn(field, "0123456789+-.,eE")];
}

static bool is_name(const char *field)
{
    return !is_number(field) && !is_missing(field);
}

static size_t count_fields(const reader *in, bool (*counts)(const char *field))
{
    size_t count = 0;
    const char *field = in->fields;
    for (size_t i = 0; i < in->count; i++, field = next_field(field))
        count += counts(field);
    return count;
}

/* The number of fields that most of the first records have. */
static size_t usual_width(reader sample)
{
    size_t widths[SAMPLE_RECORDS];
    size_t usual = 1;
    size_t most = 0;
    for (size_t seen = 0; seen < SAMPLE_RECORDS && read_record(&sample) && sample.count > 0;
         seen++) {
        size_t same = 1;
        for (size_t i = 0; i < seen; i++)
            same += widths[i] == sample.count;
        widths[seen] = sample.count;
        if (same > most || (same == most && usual == 1)) {
            most = same;
            usual = sample.count;
        }
    }
    return usual;
}

/* Commas are tried last, as they may be decimal marks. */
static size_t choose_separator(reader *in)
{
    size_t width = 1;
    if (!strncmp(in->at, "sep=", 4) &&
        in->at[4]) /* Excel's hint, which says no more than the rows */
        in->at += 5;
    for (const char *candidate = "\t;,"; *candidate && width == 1; candidate++) {
        in->separator = *candidate;
        width = usual_width(*in);
    }
    return width;
}

/* ---- From records to the table ---- */

/* A title has another width than the table, or is padded to it with empty fields. */
static bool find_header(reader *in, size_t width)
{
    while (read_record(in)) {
        if (in->count == 0)
            return fail(in, 0, "there is no header row");
        if (2 * count_fields(in, is_number) > width)
            return fail(in, in->record_line,
                        "this row holds numbers, but no header with %zu names is above it", width);
        if (in->count == width && 2 * in->filled > width)
            return true;
    }
    return false;
}

static bool keep_names(reader *in)
{
    csv_table *table = in->table;
    const char *field = in->fields;
    table->names = calloc(in->count + 1, sizeof(char *));
    table->columns = 0;
    for (; table->names && table->columns < in->filled;
         table->columns++, field = next_field(field)) {
        if (!*field)
            return fail(in, in->record_line, "column %zu has no name", table->columns + 1);
        for (size_t other = 0; other < table->columns; other++)
            if (!strcmp(table->names[other], field))
                return fail(in, in->record_line, "two columns are named '%s'", field);
        if (!(table->names[table->columns] = malloc(strlen(field) + 1)))
            break;
        memcpy(table->names[table->columns], field, strlen(field) + 1);
    }
    return table->columns == in->filled || fail(in, 0, "out of memory");
}

static bool parse_number(reader *in, const char *field, double *value)
{
    char text[128];
    char *end;
    const size_t length = strlen(field);
    if (length >= sizeof text || !is_number(field))
        return false;
    memcpy(text, field, length + 1);
    char *comma = strchr(text, ',');
    if (comma) {
        in->comma_line = in->comma_line ? in->comma_line : in->record_line;
        in->comma_is_proven |= in->separator == ';' || strlen(comma) != 4 || *text == '0';
        *comma = '.';
    } else if (strchr(text, '.')) {
        in->point_line = in->point_line ? in->point_line : in->record_line;
    }
    *value = strtod(text, &end);
    return end == text + length && isfinite(*value);
}

static bool keep_row(reader *in, size_t width)
{
    csv_table *table = in->table;
    double *row = table->values + table->rows * table->columns;
    const char *field = in->fields;
    bool complete = true;
    if (table->rows + table->skipped == 0 && count_fields(in, is_name) == table->columns &&
        width > 1)
        return fail(in, in->record_line,
                    "this row and the one above could each be the header; quote a title, and "
                    "remove a row of units");
    if (in->count < table->columns)
        return fail(in, in->record_line, "this row has %zu fields, and the header has %zu",
                    in->count, table->columns);
    for (size_t i = 0; i < in->count; i++, field = next_field(field)) {
        if (i >= table->columns && (*field || i > width))
            return fail(in, in->record_line, "this row has %zu fields, and the header has %zu",
                        in->count, table->columns);
        if (i >= table->columns)
            continue;
        row[i] = NAN;
        if (is_missing(field))
            complete = false;
        else if (!parse_number(in, field, &row[i]))
            return fail(in, in->record_line, "the value in column '%s' is not a number",
                        table->names[i]);
    }
    if (in->point_line && in->comma_line)
        return fail(
            in, in->record_line,
            "line %zu has a decimal point and line %zu a comma; remove thousands separators",
            in->point_line, in->comma_line);
    if (complete || in->keeps_gaps)
        table->rows++;
    else
        table->skipped++;
    return true;
}

static bool read_rows(reader *in, size_t width)
{
    csv_table *table = in->table;
    size_t capacity = 0;
    while (read_record(in)) {
        if (in->count == 0)
            return !in->comma_line || in->comma_is_proven ||
                   fail(in, in->comma_line,
                        "a comma may mark decimals or thousands; save the numbers without "
                        "separators");
        if (table->rows == capacity) {
            capacity = 2 * capacity + 64;
            double *grown =
                realloc(table->values, (capacity * table->columns + 1) * sizeof(double));
            if (!grown)
                return fail(in, 0, "out of memory");
            table->values = grown;
        }
        if (!keep_row(in, width))
            return false;
    }
    return false;
}

static bool read_table(const char *pattern, int rank, bool keeps_gaps, csv_table *table)
{
    reader in = {.table = table, .keeps_gaps = keeps_gaps};
    *table = (csv_table){0};
    bool sound =
        csv_path(pattern, rank, in.path) ? load_text(&in) : fail(&in, 0, "the path is too long");
    if (sound) {
        const size_t width = choose_separator(&in);
        sound = find_header(&in, width) && keep_names(&in) && read_rows(&in, width);
    }
    free(in.text);
    free(in.fields);
    return sound;
}

bool csv_read(const char *pattern, int rank, csv_table *table)
{
    return read_table(pattern, rank, false, table);
}

bool csv_read_with_gaps(const char *pattern, int rank, csv_table *table)
{
    return read_table(pattern, rank, true, table);
}

void csv_free(csv_table *table)
{
    for (char **name = table->names; name && *name; name++)
        free(*name);
    free(table->names);
    free(table->values);
}
