@echo off
rem Removes sar-detect, its shortcuts and its cache. Searches are kept.
setlocal DisableDelayedExpansion
if not defined UV_TOOL_BIN_DIR set "UV_TOOL_BIN_DIR=%USERPROFILE%\.local\bin"
set "PATH=%PATH%;%USERPROFILE%\.local\bin"

set "app=%UV_TOOL_BIN_DIR%\sar-detect-app.exe"
set "problem=It is not installed."
if not exist "%app%" goto failed
set "problem=It is running. Open its shortcut, press Quit, and run this again."
set "idle="
set "idle=yes" >>"%app%"
if not defined idle goto failed

set "problem=The lines above say why."
"%UV_TOOL_BIN_DIR%\sar-detect.exe" shortcut --remove
uv tool uninstall sar-detect
if not "%errorlevel%"=="0" goto failed
if exist "%LOCALAPPDATA%\sar-detect" rmdir /s /q "%LOCALAPPDATA%\sar-detect"
echo sar-detect is removed. Your searches are still in Documents.
pause
exit /b 0

:failed
echo sar-detect was NOT removed. %problem%
pause
exit /b 1
