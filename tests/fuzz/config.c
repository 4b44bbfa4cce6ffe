/* A config string, through every check of a rank's and a server's. */
#include "fuzz.h"

#include "base/config.h"
#include "base/config_syntax.h"

static tutti_status refuse_files(void *context, tutti_key key, const char *value)
{
    (void)context, (void)value;
    return key == TUTTI_KEY_CONFIG ? TUTTI_ERR_UNSUPPORTED : TUTTI_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes)
{
    char *text = strndup((const char *)data, nbytes);
    fuzz_require(text);
    /* The fuzzer must not open paths that it makes up. */
    const bool names_file =
        tutti_config_scan(text, "a file", refuse_files, NULL) == TUTTI_ERR_UNSUPPORTED;
    for (int server = 0; server <= 1 && !names_file; server++) {
        tutti_config config = {0};
        tutti_set_error("%s", "");
        const tutti_status status =
            server ? tutti_config_for_server(text, &config) : tutti_config_for_rank(text, &config);
        fuzz_require(status == TUTTI_OK ||
                     ((status == TUTTI_ERR_CONFIG || status == TUTTI_ERR_UNSUPPORTED) &&
                      *tutti_last_error()));
        tutti_config_free(&config);
    }
    free(text);
    return 0;
}
