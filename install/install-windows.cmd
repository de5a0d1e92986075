@echo off
rem Installs sar-detect for this user, with a shortcut. Double-click it, or give it the path of a wheel.
rem No path stands inside a bracketed block, which a bracket in a folder's name would end.
setlocal DisableDelayedExpansion
if not defined UV_TOOL_BIN_DIR set "UV_TOOL_BIN_DIR=%USERPROFILE%\.local\bin"
set "UV_INSTALL_DIR=%USERPROFILE%\.local\bin"
set "PATH=%PATH%;%UV_INSTALL_DIR%"

if not "%~1"=="" goto wheel
set "problem=Unpack the whole download first: right-click it, and choose Extract All."
if not exist "%~dp0..\pyproject.toml" goto failed
pushd "%~dp0.."
set "source=--no-binary-package sar-detect ."
goto install

:wheel
set "problem=There is no such wheel."
if not exist "%~1" goto failed
set "source=.\%~nx1"
pushd "%~dp1"

:install
rem Windows lets nobody write to a program that is running.
set "problem=It is running. Open its shortcut, press Quit, and run this again."
set "app=%UV_TOOL_BIN_DIR%\sar-detect-app.exe"
set "idle="
if not exist "%app%" set "idle=yes"
if exist "%app%" set "idle=yes" >>"%app%"
if not defined idle goto failed

set "problem=The lines above say why. Check the internet connection, and run this again."
call uv --version >nul 2>nul
if errorlevel 1 powershell -NoProfile -ExecutionPolicy Bypass -Command "irm https://astral.sh/uv/install.ps1 | iex"
uv tool install --python 3.12 --no-cache --no-build --reinstall-package sar-detect %source%
if not "%errorlevel%"=="0" goto failed
uv tool update-shell --quiet

rem OpenVINO and ONNX Runtime need Microsoft's C++ runtime, which a new Windows lacks.
set "runtime=%SystemRoot%\System32\msvcp140_atomic_wait.dll"
if exist "%runtime%" goto shortcut
curl --fail --location --output "%TEMP%\vc_redist.x64.exe" https://aka.ms/vs/17/release/vc_redist.x64.exe
"%TEMP%\vc_redist.x64.exe" /install /passive /norestart
set "problem=It needs Microsoft's Visual C++ Redistributable. Run this again, and allow that to install."
if not exist "%runtime%" goto failed

:shortcut
set "problem=Its shortcut could not be made."
"%UV_TOOL_BIN_DIR%\sar-detect.exe" shortcut
if not "%errorlevel%"=="0" goto failed
echo sar-detect is installed. Start it with its shortcut; it needs no internet from now on.
pause
exit /b 0

:failed
echo sar-detect was NOT installed. %problem%
pause
exit /b 1
