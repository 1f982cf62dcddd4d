#pragma once

inline constexpr int from_folder = 4;
