/* An option bb_NAME for each of the client's settings, and the client that they describe. */
#include "engine.h"

#include <optgroup.h>

struct fio_option engine_option_table[ENGINE_MAX_SETTINGS + 1];

static int (*check_local_directory)(void *options, const char *text);

static int
check_directory(void *options, const char *text)
{
	const struct thread_options *o = options;
	const char *engine = o->ioengine_so_path ?: o->ioengine;

	return engine != NULL && strstr(engine, "bbio") != NULL ? 0 : check_local_directory(options, text);
}

/* fio refuses a directory= that it cannot find locally, and offers an engine no say in that. */
static void
exempt_our_directories(void)
{
	struct fio_option *option = find_option(fio_options, "directory");

	if (option != NULL && option->cb != NULL) {
		check_local_directory = option->cb;
		option->cb = check_directory;
	}
}

__attribute__((constructor)) static void
declare_options(void)
{
	static char names[ENGINE_MAX_SETTINGS][40];

	for (size_t i = 0; i < ENGINE_MAX_SETTINGS && bbio_setting(i) != NULL; i++) {
		snprintf(names[i], sizeof(names[i]), "bb_%s", bbio_setting(i)->name);
		engine_option_table[i] = (struct fio_option){
			.name = names[i],
			.lname = bbio_setting(i)->variable,
			.help = bbio_setting(i)->help,
			.type = FIO_OPT_STR_STORE,
			.off1 = offsetof(struct engine_options, values) + i * sizeof(char *),
			.category = FIO_OPT_C_ENGINE,
			.group = FIO_OPT_G_INVALID,
		};
	}
	exempt_our_directories();
}

static int
read_options(struct thread_data *td, struct bbio_options *options)
{
	const struct engine_options *given = td->eo;
	struct bbio_message why;
	int rc = bbio_options_init(options, &why);

	if (rc != 0) {
		log_err("bbio: %s\n", why.text);
	}
	for (size_t i = 0; rc == 0 && engine_option_table[i].name != NULL; i++) {
		if (given->values[i] != NULL &&
		    (rc = bbio_options_set(options, bbio_setting(i)->name, given->values[i], &why)) != 0) {
			log_err("bbio: %s: %s\n", engine_option_table[i].name, why.text);
		}
	}
	return rc;
}

int
engine_connect(struct thread_data *td, struct engine_client *client)
{
	struct bbio_message why;
	int rc = read_options(td, &client->options);

	client->bbio = NULL;
	if (rc != 0) {
		td_verror(td, -rc, "bbio options");
		return 1;
	}
	client->bbio = bbio_create(&client->options);
	rc = client->bbio == NULL ? -ENOMEM : bbio_connect(client->bbio);
	if (rc == 0) {
		return 0;
	}
	if (client->bbio != NULL && bbio_last_message(client->bbio, &why)) {
		log_err("bbio: %s\n", why.text);
	}
	engine_disconnect(client);
	td_verror(td, -rc, "bbio connect");
	return 1;
}

void
engine_disconnect(struct engine_client *client)
{
	if (client->bbio != NULL) {
		bbio_destroy(client->bbio);
		client->bbio = NULL;
	}
}
