#pragma once

#include <vector>

#include "conformance/io/files.hpp"

namespace lastbit {

struct FilePair {
  std::string name;  // the path inside both folders, without the extension
  Path case_file;
  Path result_file;  // empty if there is none
};

// Every file of the two folders and their subfolders is in one of these lists.
struct FolderPairs {
  std::vector<FilePair> pairs;
  std::vector<Path> unreadable_cases;  // of a kind that is not read, though it has a result
  std::vector<Path> lone_results;
  std::vector<Path> others;
};

// Throws InputError for a folder that cannot be read, or for two files of one name.
FolderPairs pair_folders(const Path& cases, const Path& results);

}  // namespace lastbit
