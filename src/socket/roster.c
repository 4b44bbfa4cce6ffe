#include "socket/roster.h"

#include "base/config_keys.h"
#include "base/thread.h"

#include <stdlib.h>

enum { ROSTER_FIXED_BYTES = 24, SITE_FIXED_BYTES = 5, SITE_HAS_SHM = 1, SITE_IS_CROWDED = 2 };

static int compare_sites(const void *left, const void *right)
{
    const tutti_roster_entry *a = left;
    const tutti_roster_entry *b = right;
    int order = strcmp(a->name, b->name);
    if (order == 0)
        order = strcmp(a->where->address, b->where->address);
    return order ? order : a->where->shm - b->where->shm;
}

static bool opens_site(const tutti_roster_entry *entries, int at)
{
    return at == 0 || compare_sites(&entries[at - 1], &entries[at]) != 0;
}

/* `entries` starts with the ranks of one machine. */
static bool machine_is_crowded(const tutti_roster_entry *entries, int count)
{
    tutti_cores pool = {0};
    int ranks = 0;
    for (; ranks < count && !strcmp(entries[ranks].name, entries[0].name); ranks++)
        tutti_pool_cores(&pool, &entries[ranks].where->cores);
    return ranks > tutti_count_cores(&pool);
}

static void write_sites_and_seats(tutti_writer *out, const tutti_roster_entry *entries, int size)
{
    uint8_t *seats = out->start + out->capacity - (size_t)size * sizeof(tutti_seat);
    bool crowded = false;
    for (int i = 0, site = -1; i < size; i++) {
        const tutti_whereabouts *where = entries[i].where;
        if (i == 0 || strcmp(entries[i - 1].name, entries[i].name) != 0)
            crowded = machine_is_crowded(entries + i, size - i);
        if (opens_site(entries, i)) {
            site++;
            tutti_put_text(out, entries[i].name);
            tutti_put_text(out, where->address);
            tutti_put_number(out, 1,
                             (where->shm ? SITE_HAS_SHM : 0U) | (crowded ? SITE_IS_CROWDED : 0U));
        }
        const tutti_seat seat = {(uint16_t)site, (uint16_t)where->port};
        memcpy(seats + (size_t)entries[i].rank * sizeof seat, &seat, sizeof seat);
    }
}

tutti_status tutti_roster_write(tutti_roster_entry *entries, int size, int64_t peer_timeout_ms,
                                tutti_blob **frame)
{
    uint64_t nonce;
    TUTTI_TRY(tutti_random_bytes(&nonce, sizeof nonce));
    qsort(entries, (size_t)size, sizeof *entries, compare_sites);
    size_t nbytes = ROSTER_FIXED_BYTES + (size_t)size * sizeof(tutti_seat);
    size_t sites = 0;
    for (int i = 0; i < size; i++) {
        if (opens_site(entries, i)) {
            sites++;
            nbytes +=
                SITE_FIXED_BYTES + strlen(entries[i].name) + strlen(entries[i].where->address);
        }
    }
    *frame = tutti_blob_new(TUTTI_HEAD_BYTES + nbytes);
    if (!*frame)
        return TUTTI_OUT_OF_MEMORY();
    tutti_writer out = {.start = (*frame)->bytes, .capacity = (*frame)->nbytes};
    tutti_put_number(&out, 4, nbytes);
    tutti_put_number(&out, 4, TUTTI_FRAME_ROSTER);
    tutti_put_number(&out, 8, nonce);
    tutti_put_number(&out, 8, (uint64_t)peer_timeout_ms);
    tutti_put_number(&out, 4, (uint64_t)size);
    tutti_put_number(&out, 4, sites);
    write_sites_and_seats(&out, entries, size);
    return TUTTI_OK;
}

/* A text is never longer in `texts` than on the wire, where its length takes two bytes. */
static const char *read_site_text(tutti_reader *body, char **texts)
{
    char text[TUTTI_NAME_BYTES];
    const size_t length = tutti_get_text(body, text, sizeof text);
    if (body->bad)
        return "";
    const char *kept = memcpy(*texts, text, length + 1);
    *texts += length + 1;
    return kept;
}

tutti_status tutti_roster_read(tutti_reader body, tutti_roster *roster)
{
    roster->nonce = tutti_get_number(&body, 8, UINT64_MAX);
    roster->peer_timeout_ms = (int64_t)tutti_get_number(&body, 8, INT64_MAX / 4);
    const size_t size = tutti_get_number(&body, 4, TUTTI_MOST_RANKS);
    const size_t sites = tutti_get_number(&body, 4, size);
    if (sites == 0 || body.left < size * sizeof(tutti_seat) + sites * SITE_FIXED_BYTES)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "the tracker sent a malformed roster");
    roster->size = (int)size;
    roster->site_count = (int)sites;
    roster->sites = calloc(sites, sizeof(tutti_site));
    roster->seats = calloc(size, sizeof(tutti_seat));
    char *texts = roster->texts = malloc(body.left);
    if (!roster->sites || !roster->seats || !texts)
        return TUTTI_OUT_OF_MEMORY();

    for (tutti_site *site = roster->sites; site < roster->sites + sites; site++) {
        site->name = read_site_text(&body, &texts);
        site->address = read_site_text(&body, &texts);
        const uint64_t flags = tutti_get_number(&body, 1, UINT8_MAX);
        site->shm = flags & SITE_HAS_SHM;
        site->crowded = flags & SITE_IS_CROWDED;
    }
    for (tutti_seat *seat = roster->seats; seat < roster->seats + size; seat++) {
        seat->site = (uint16_t)tutti_get_number(&body, 2, sites - 1);
        seat->port = (uint16_t)tutti_get_number(&body, 2, UINT16_MAX);
        roster->sites[seat->site].ranks++;
    }
    return body.bad ? TUTTI_FAIL(TUTTI_ERR_PEER, "the tracker sent a malformed roster") : TUTTI_OK;
}

tutti_status tutti_roster_select(const tutti_roster *job, const tutti_group *group,
                                 tutti_roster *roster)
{
    const size_t size = (size_t)group->size;
    int *site_plus_one = calloc((size_t)job->site_count, sizeof(int)); /* by the job's sites */
    *roster = (tutti_roster){.nonce = job->nonce + group->id,
                             .peer_timeout_ms = job->peer_timeout_ms,
                             .size = group->size,
                             .sites = calloc(size, sizeof(tutti_site)),
                             .seats = calloc(size, sizeof(tutti_seat))};
    const bool has_room = site_plus_one && roster->sites && roster->seats;
    for (int rank = 0; has_room && rank < roster->size; rank++) {
        const tutti_seat seat = job->seats[group->job_ranks[rank]];
        if (site_plus_one[seat.site] == 0) {
            roster->sites[roster->site_count] = job->sites[seat.site];
            roster->sites[roster->site_count].ranks = 0;
            site_plus_one[seat.site] = ++roster->site_count;
        }
        roster->seats[rank] = (tutti_seat){(uint16_t)(site_plus_one[seat.site] - 1), seat.port};
        roster->sites[roster->seats[rank].site].ranks++;
    }
    free(site_plus_one);
    return has_room ? TUTTI_OK : TUTTI_OUT_OF_MEMORY();
}

void tutti_roster_free(tutti_roster *roster)
{
    free(roster->sites);
    free(roster->seats);
    free(roster->texts);
}
