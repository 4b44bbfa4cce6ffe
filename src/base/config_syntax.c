#include "base/config_syntax.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *at;
    char *word;        /* the last key or value read; as long as the whole text */
    bool after_secret; /* a stray word here may be the rest of that secret */
    tutti_pair_handler handle;
    void *context;
} config_scanner;

/* The length of the blank at `at`, or 0. Text pasted from a web page has no-break spaces. */
static size_t blank_length(const char *at)
{
    if (*at == ' ' || *at == '\t' || *at == '\f' || *at == '\v')
        return 1;
    return !strncmp(at, "\xc2\xa0", 2) ? 2 : 0;
}

static void skip_blanks(config_scanner *scanner)
{
    while (blank_length(scanner->at))
        scanner->at += blank_length(scanner->at);
}

/* Skips blanks, line ends, comments and any of `also`. */
static void skip_filler(config_scanner *scanner, const char *also)
{
    for (skip_blanks(scanner); *scanner->at; skip_blanks(scanner)) {
        if (*scanner->at == '#')
            scanner->at += strcspn(scanner->at, "\r\n");
        else if (strchr("\r\n", *scanner->at) || strchr(also, *scanner->at))
            scanner->at++;
        else
            return;
    }
}

static void read_bare_word(config_scanner *scanner, const char *stops)
{
    size_t length = 0;
    while (*scanner->at && !strchr(stops, *scanner->at) && !blank_length(scanner->at))
        scanner->word[length++] = *scanner->at++;
    scanner->word[length] = '\0';
}

static tutti_status look_up_key(const config_scanner *scanner, bool has_value, tutti_key *key)
{
    *key = tutti_key_named(scanner->word);
    if (*key < TUTTI_KEY_COUNT && has_value)
        return TUTTI_OK;
    if (*key < TUTTI_KEY_COUNT)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s has no value; write key=value", scanner->word);
    const char *nearest = tutti_key_about(tutti_key_nearest(scanner->word))->name;
    if (scanner->after_secret && (!has_value || tutti_edit_distance(scanner->word, nearest) > 2))
        return TUTTI_FAIL(TUTTI_ERR_CONFIG,
                          "an unknown key follows a secret (the nearest is '%s'); put quotes "
                          "around a value that has spaces",
                          nearest);
    if (!has_value)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG,
                          "'%.60s' is not key=value; put quotes around a value that has spaces",
                          scanner->word);
    return TUTTI_FAIL(TUTTI_ERR_CONFIG, "unknown key '%.60s'; did you mean '%s'?", scanner->word,
                      nearest);
}

static tutti_status read_quoted_value(config_scanner *scanner, const char *key)
{
    const char *end = strchr(scanner->at + 1, *scanner->at);
    if (!end)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "the value of %s has no closing quote", key);
    if (end[1] && !strchr(";#\r\n", end[1]) && !blank_length(end + 1))
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "the value of %s goes on after its closing quote", key);
    const size_t length = (size_t)(end - scanner->at - 1);
    memcpy(scanner->word, scanner->at + 1, length);
    scanner->word[length] = '\0';
    scanner->at = end + 1;
    return TUTTI_OK;
}

static tutti_status read_pair_value(config_scanner *scanner, const char *key)
{
    const bool spaced = blank_length(scanner->at) > 0;
    skip_blanks(scanner);
    const char *start = scanner->at;
    if (*start == '"' || *start == '\'')
        return read_quoted_value(scanner, key);
    if (!strncmp(start, "\xe2\x80", 2) && start[2] && strchr("\x98\x99\x9c\x9d\x9e", start[2]))
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "the value of %s has curly quotes; use \" or '", key);

    /* In "job= rank=1", the job was left empty: an unset shell variable does that. */
    read_bare_word(scanner, "=;\r\n");
    if (spaced && (*start == '#' ||
                   (*scanner->at == '=' && tutti_key_named(scanner->word) < TUTTI_KEY_COUNT)))
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "%s has no value", key);
    scanner->at = start;
    read_bare_word(scanner, ";\r\n");
    return TUTTI_OK;
}

static tutti_status scan_pairs(config_scanner *scanner)
{
    for (skip_filler(scanner, ";"); *scanner->at; skip_filler(scanner, ";")) {
        tutti_key key;
        read_bare_word(scanner, "=;:\r\n");
        skip_blanks(scanner);
        TUTTI_TRY(look_up_key(scanner, *scanner->at == '=', &key));
        scanner->at++;
        TUTTI_TRY(read_pair_value(scanner, tutti_key_about(key)->name));
        TUTTI_TRY(scanner->handle(scanner->context, key, scanner->word));
        scanner->after_secret = tutti_key_about(key)->secret;
    }
    return TUTTI_OK;
}

static bool read_json_code_unit(config_scanner *scanner, uint32_t *unit)
{
    static const char digits[] = "0123456789abcdef";
    if (strncmp(scanner->at, "\\u", 2) != 0)
        return false;
    *unit = 0;
    for (int i = 2; i < 6; i++) {
        const char *digit = scanner->at[i] ? strchr(digits, tutti_lower(scanner->at[i])) : NULL;
        if (!digit)
            return false;
        *unit = *unit << 4 | (uint32_t)(digit - digits);
    }
    scanner->at += 6;
    return true;
}

/* The code point of the escape at the cursor, or 0 if it is malformed. */
static uint32_t read_json_escape(config_scanner *scanner)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = scanner->at[1] ? strchr(letters, scanner->at[1]) : NULL;
    if (letter) {
        scanner->at += 2;
        return (uint32_t)meanings[letter - letters];
    }
    uint32_t first;
    uint32_t second;
    if (!read_json_code_unit(scanner, &first) || (first & 0xfc00) == 0xdc00)
        return 0;
    if ((first & 0xfc00) != 0xd800)
        return first;
    if (!read_json_code_unit(scanner, &second) || (second & 0xfc00) != 0xdc00)
        return 0;
    return 0x10000 + ((first & 0x3ff) << 10 | (second & 0x3ff));
}

static tutti_status read_json_string(config_scanner *scanner)
{
    size_t length = 0;
    for (scanner->at++; *scanner->at != '"';) {
        if (!*scanner->at)
            return TUTTI_FAIL(TUTTI_ERR_CONFIG, "a JSON string has no closing quote");
        if (*scanner->at != '\\') {
            scanner->word[length++] = *scanner->at++;
            continue;
        }
        const uint32_t code_point = read_json_escape(scanner);
        if (code_point == 0)
            return TUTTI_FAIL(TUTTI_ERR_CONFIG, "a JSON string has a bad escape");
        length += tutti_encode_utf8(code_point, scanner->word + length);
    }
    scanner->at++;
    scanner->word[length] = '\0';
    return TUTTI_OK;
}

static tutti_status scan_json_member(config_scanner *scanner)
{
    tutti_key key;
    if (*scanner->at != '"')
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "expected a JSON key in double quotes");
    TUTTI_TRY(read_json_string(scanner));
    TUTTI_TRY(look_up_key(scanner, true, &key));
    const char *name = tutti_key_about(key)->name;
    skip_filler(scanner, "");
    if (*scanner->at != ':')
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "expected ':' after the JSON key %s", name);
    scanner->at++;
    skip_filler(scanner, "");
    if (*scanner->at == '"') {
        TUTTI_TRY(read_json_string(scanner));
        return scanner->handle(scanner->context, key, scanner->word);
    }
    read_bare_word(scanner, ",}\r\n");
    if (!strcmp(scanner->word, "null"))
        return TUTTI_OK;
    if (scanner->word[strspn(scanner->word, "0123456789+-.eE")] &&
        strcmp(scanner->word, "true") != 0 && strcmp(scanner->word, "false") != 0)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG,
                          "the JSON value of %s must be a string, a number, true or false", name);
    return scanner->handle(scanner->context, key, scanner->word);
}

static tutti_status scan_json(config_scanner *scanner)
{
    do {
        scanner->at++;
        skip_filler(scanner, "");
        if (*scanner->at == '}')
            break;
        TUTTI_TRY(scan_json_member(scanner));
        skip_filler(scanner, "");
    } while (*scanner->at == ',');
    if (*scanner->at != '}')
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "expected ',' or '}' in the JSON object");
    scanner->at++;
    skip_filler(scanner, "");
    return *scanner->at ? TUTTI_FAIL(TUTTI_ERR_CONFIG, "text follows the JSON object") : TUTTI_OK;
}

tutti_status tutti_config_scan(const char *text, const char *file, tutti_pair_handler handle,
                               void *context)
{
    const size_t length = strnlen(text, TUTTI_MOST_CONFIG_BYTES + 1);
    if (length > TUTTI_MOST_CONFIG_BYTES)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "the config is longer than the limit of 64 KiB");
    char *word = malloc(length + 1);
    if (!word)
        return TUTTI_OUT_OF_MEMORY();
    config_scanner scanner = {.at = text, .word = word, .handle = handle, .context = context};
    if (!strncmp(text, "\xef\xbb\xbf", 3))
        scanner.at += 3;
    skip_filler(&scanner, "");
    const tutti_status status = *scanner.at == '{' ? scan_json(&scanner) : scan_pairs(&scanner);
    free(word);
    if (status == TUTTI_OK || !file)
        return status;
    int line = 1;
    for (const char *at = text; at < scanner.at; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return TUTTI_FAIL(status, "%s, line %d: %s", file, line, tutti_last_error());
}
