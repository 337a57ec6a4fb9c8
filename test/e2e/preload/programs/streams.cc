// streams DIRECTORY: C++ streams and std::filesystem.
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "check.h"

namespace fs = std::filesystem;

// Flushed by its destructor, at exit.
static std::ofstream last_words;

int
main(int count, char **words)
{
	CHECK(count == 2);
	const fs::path root = words[1];
	const std::string large(3 << 20, 'x');
	std::set<std::string> names;
	std::string word, rest;
	int number = 0;

	last_words.open(root / "last");
	last_words << "goodbye";
	CHECK(fs::create_directories(root / "a/b"));
	CHECK(std::ofstream(root / "a/file") << "answer " << 41 << ' ' << large);
	CHECK(std::fstream(root / "a/file").seekp(8) << 2);
	CHECK(std::ifstream(root / "a/file") >> word >> number >> rest);
	CHECK(word == "answer" && number == 42 && rest == large);

	fs::create_symlink("../file", root / "a/b/link");
	fs::create_hard_link(root / "a/file", root / "a/second");
	fs::copy(root / "a", root / "copy", fs::copy_options::recursive | fs::copy_options::copy_symlinks);
	fs::rename(root / "copy", root / "moved");
	for (const auto &entry : fs::recursive_directory_iterator(root / "moved")) {
		names.insert(entry.path().lexically_relative(root / "moved"));
	}
	CHECK(names == std::set<std::string>({"b", "b/link", "file", "second"}));
	CHECK(fs::file_size(root / "moved/b/link") == large.size() + 10);
	CHECK(fs::canonical(root / "moved/b/link") == root / "moved/file");
	CHECK(fs::equivalent(root / "a/file", root / "a/second") &&
	      fs::hard_link_count(root / "a/file") == 2);

	const auto earlier = fs::last_write_time(root / "a/file") - std::chrono::hours(1);
	fs::resize_file(root / "a/file", 6);
	fs::last_write_time(root / "a/file", earlier);
	CHECK(fs::file_size(root / "a/second") == 6 && fs::last_write_time(root / "a/second") == earlier);
	CHECK(fs::space(root).available > 0);
	CHECK(fs::remove_all(root / "moved") == 5 && !fs::exists(root / "moved"));
	return 0;
}
