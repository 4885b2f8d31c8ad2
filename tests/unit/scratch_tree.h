/* A temporary folder that is a test's working directory, and the files in it. */
#ifndef TESTS_UNIT_SCRATCH_TREE_H
#define TESTS_UNIT_SCRATCH_TREE_H

#include <sys/types.h>

char *tree_enter(void); /* its absolute path */
void tree_leave(char *root);

void tree_put(const char *path, const char *text); /* with the folders that it needs */
void assert_file_holds(const char *path, const char *text);
void assert_folder_holds(const char *path, const char *names); /* sorted, each with a blank after */
mode_t tree_mode(const char *path);

#endif
