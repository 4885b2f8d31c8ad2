/* A thread that does one slow thing at a time for the store's, so that commits go on meanwhile. */
#include "sched/store/db.h"

static void background_main(void *context)
{
    struct background *background = context;
    pthread_setname_np(pthread_self(), "pilotfs-sync");
    for (uv_sem_wait(&background->asked); background->work; uv_sem_wait(&background->asked)) {
        background->work(background->argument);
        uv_sem_post(&background->finished);
        background->tell(background->context);
    }
}

bool background_start(struct background *background, void (*tell)(void *context), void *context)
{
    *background = (struct background){ .tell = tell, .context = context };
    return !uv_sem_init(&background->asked, 0) && !uv_sem_init(&background->finished, 0) &&
           !uv_thread_create(&background->thread, background_main, background);
}

void background_run(struct background *background, void (*work)(void *argument), void *argument)
{
    background->work = work;
    background->argument = argument;
    background->is_busy = true;
    uv_sem_post(&background->asked);
}

bool background_is_busy(struct background *background)
{
    background->is_busy = background->is_busy && uv_sem_trywait(&background->finished);
    return background->is_busy;
}

void background_await(struct background *background)
{
    if (background->is_busy)
        uv_sem_wait(&background->finished);
    background->is_busy = false;
}

void background_stop(struct background *background)
{
    background_await(background);
    background_run(background, NULL, NULL);
    uv_thread_join(&background->thread);
    uv_sem_destroy(&background->asked);
    uv_sem_destroy(&background->finished);
}
