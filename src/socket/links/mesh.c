#include "socket/links/link.h"

#include "base/net.h"

#include <stdlib.h>
#include <sys/mman.h>

tutti_link *tutti_link_new(int fd)
{
    tutti_link *link = calloc(1, sizeof *link);
    if (link)
        link->fd = fd;
    else
        tutti_hang_up(&fd);
    return link;
}

void tutti_link_free(tutti_link *link)
{
    if (!link)
        return;
    if (link->segment)
        munmap(link->segment, tutti_shm_segment_bytes(link->ring_bytes));
    tutti_hang_up(&link->fd);
    free(link);
}

tutti_status tutti_mesh_open(tutti_mesh *mesh)
{
    mesh->crowded = tutti_site_of(&mesh->roster, mesh->rank)->crowded;
    mesh->links = calloc((size_t)mesh->roster.size, sizeof *mesh->links);
    mesh->landing = aligned_alloc(TUTTI_PAGE_BYTES, TUTTI_CHUNK_BYTES);
    return mesh->links && mesh->landing ? TUTTI_OK : TUTTI_OUT_OF_MEMORY();
}

void tutti_mesh_close(tutti_mesh *mesh)
{
    for (int peer = 0; mesh->links && peer < mesh->roster.size; peer++)
        tutti_link_free(mesh->links[peer]);
    free((void *)mesh->links);
    free(mesh->landing);
    tutti_roster_free(&mesh->roster);
}
