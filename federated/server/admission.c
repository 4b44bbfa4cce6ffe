/* Who may join, and as which rank. */
#include "federated/server/forum.h"

#include <stdlib.h>

static tutti_status agree_on_version(tutti_delegate *delegate, const Tutti__V1__Hello *hello)
{
    delegate->version = hello->newest_version < TUTTI_NEWEST_PROTOCOL ? hello->newest_version
                                                                      : TUTTI_NEWEST_PROTOCOL;
    if (delegate->version >= hello->oldest_version && delegate->version >= TUTTI_OLDEST_PROTOCOL)
        return TUTTI_OK;
    return TUTTI_FAIL(TUTTI_ERR_UNSUPPORTED,
                      "the party speaks versions %u to %u of the federated protocol, and the "
                      "aggregator speaks %d to %d; upgrade the older one",
                      hello->oldest_version, hello->newest_version, TUTTI_OLDEST_PROTOCOL,
                      TUTTI_NEWEST_PROTOCOL);
}

static int count_names(const char *names)
{
    int count = 1;
    while ((names = strchr(names, ',')) && ++count)
        names++;
    return count;
}

static tutti_status choose_roster(tutti_delegate *delegate, const char *asked)
{
    const char *admitted = delegate->forum->parties;
    delegate->member.roster = admitted;
    if (!*asked)
        return TUTTI_OK;
    if (strlen(asked) > TUTTI_MOST_CONFIG_BYTES || count_names(asked) > TUTTI_MOST_PARTIES)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "parties is too long");
    int64_t count;
    delegate->member.roster = delegate->own_roster = strdup(asked);
    if (!delegate->own_roster)
        return TUTTI_FAIL(TUTTI_ERR_MEMORY, "the aggregator is out of memory");
    TUTTI_TRY(tutti_key_parse(TUTTI_KEY_PARTIES, delegate->own_roster, &count));
    char name[TUTTI_NAME_BYTES];
    for (int rank = 0; admitted && tutti_names_get(delegate->own_roster, rank, name, sizeof name);
         rank++)
        if (tutti_names_find(admitted, name) < 0)
            return TUTTI_FAIL(TUTTI_ERR_AUTH,
                              "parties names '%s', which the aggregator does not admit", name);
    return TUTTI_OK;
}

static tutti_status take_place_in_roster(tutti_claim *claim, const char *roster, bool insecure)
{
    const int size = count_names(roster);
    if (claim->world_size != 0 && claim->world_size != size)
        return TUTTI_FAIL(
            TUTTI_ERR_MISMATCH,
            "world sizes differ: the party has world_size=%d, and the job has %d parties",
            claim->world_size, size);
    claim->world_size = size;
    if (insecure && !tutti_names_get(roster, claim->rank, claim->name, sizeof claim->name))
        return TUTTI_FAIL(
            TUTTI_ERR_CONFIG,
            "without certificates, a party must say which it is: set rank from 0 to %d", size - 1);
    const int rank = tutti_names_find(roster, claim->name);
    if (rank < 0)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the certificate's name '%s' is not among this job's parties",
                          claim->name);
    if (claim->rank != TUTTI_NO_RANK && claim->rank != rank)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the certificate's name '%s' makes it rank %d, but it claims rank %d; "
                          "remove rank from its config",
                          claim->name, rank, claim->rank);
    claim->rank = rank;
    return TUTTI_OK;
}

tutti_status tutti_admit_delegate(tutti_delegate *delegate, const Tutti__V1__Hello *hello)
{
    const tutti_forum *forum = delegate->forum;
    tutti_claim *claim = &delegate->member.claim;
    /* First, so that a stranger learns nothing of who is admitted. */
    if (forum->parties && !forum->insecure && tutti_names_find(forum->parties, claim->name) < 0)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the certificate's name '%s' is not among the aggregator's parties",
                          claim->name);
    TUTTI_TRY(agree_on_version(delegate, hello));
    if (hello->world_size > TUTTI_MOST_PARTIES || hello->rank_plus_one > TUTTI_MOST_PARTIES)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "a job has at most %d parties", TUTTI_MOST_PARTIES);
    if (hello->job.len == 0 || hello->job.len >= sizeof claim->job ||
        hello->window_bytes < TUTTI_LEAST_WINDOW_BYTES)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG, "the party's job or window is out of range");
    tutti_text_from_wire(hello->job, claim->job, sizeof claim->job);
    claim->rank = (int)hello->rank_plus_one - 1;
    claim->world_size = (int)hello->world_size;
    claim->peer_timeout_ms = tutti_duration_from_wire(hello->peer_timeout_ms);
    delegate->window_bytes = hello->window_bytes;

    TUTTI_TRY(choose_roster(delegate, hello->parties));
    if (delegate->member.roster)
        return take_place_in_roster(claim, delegate->member.roster, forum->insecure);
    if (!*claim->name)
        tutti_copy_line(claim->name, sizeof claim->name, claim->origin);
    return TUTTI_OK;
}
