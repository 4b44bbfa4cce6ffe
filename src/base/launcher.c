#include "base/launcher.h"

#include "base/text.h"

#include <stdlib.h>

typedef struct {
    const char *name;
    const char *rank_variable;
    const char *size_variable;  /* NULL if it gives none */
    const char *local_variable; /* likewise */
    bool (*applies)(void);      /* NULL if its variables are proof enough */
} launcher;

/* A batch script or an allocation's shell has task variables too, as if it were rank 0 of many.
 * Slurm gives such pseudo-steps no number, or one from the top of the 32-bit range. */
static bool inside_slurm_step(void)
{
    const char *step = getenv("SLURM_STEP_ID");
    int64_t number;
    if (!step)
        step = getenv("SLURM_STEPID");
    return step && tutti_parse_whole(step, 0xffffffef, &number);
}

/* Innermost first: each is commonly started by those below it, and inherits their variables. */
static const launcher known_launchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", NULL},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     NULL},
    {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", NULL},
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", inside_slurm_step},
    {"Slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", inside_slurm_step},
    {"Kubernetes", "JOB_COMPLETION_INDEX", NULL, NULL, NULL},
};

static tutti_status fill_from_variable(tutti_config *config, tutti_key key, const launcher *from,
                                       const char **source)
{
    const char *variable = key == TUTTI_KEY_RANK ? from->rank_variable : from->size_variable;
    if (config->text[key] || !variable)
        return TUTTI_OK;
    *source = from->name;
    const tutti_status status = tutti_config_set(config, key, getenv(variable));
    if (status != TUTTI_OK)
        return TUTTI_FAIL(status, "%s's %s: %s", from->name, variable, tutti_last_error());
    return TUTTI_OK;
}

static const launcher *innermost_launcher(void)
{
    for (size_t i = 0; i < TUTTI_COUNT_OF(known_launchers); i++) {
        const launcher *from = &known_launchers[i];
        if (getenv(from->rank_variable) && (!from->size_variable || getenv(from->size_variable)) &&
            (!from->applies || from->applies()))
            return from;
    }
    return NULL;
}

tutti_status tutti_ask_launcher(tutti_config *config, const char **source)
{
    const launcher *from = innermost_launcher();
    *source = NULL;
    if (!from)
        return TUTTI_OK;
    TUTTI_TRY(fill_from_variable(config, TUTTI_KEY_RANK, from, source));
    return fill_from_variable(config, TUTTI_KEY_WORLD_SIZE, from, source);
}

int tutti_local_rank(void)
{
    const launcher *from = innermost_launcher();
    const char *text = from && from->local_variable ? getenv(from->local_variable) : NULL;
    int64_t position;
    return text && tutti_parse_whole(text, TUTTI_MOST_RANKS, &position) ? (int)position : 0;
}
